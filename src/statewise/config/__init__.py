"""From Hydra's configs and overrides to validated specs."""
