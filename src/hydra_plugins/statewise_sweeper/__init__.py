"""Hydra imports this package in every Hydra program, so it must stay light."""
