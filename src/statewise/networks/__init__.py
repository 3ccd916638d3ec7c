"""Stacked networks, action distributions and Adam."""
