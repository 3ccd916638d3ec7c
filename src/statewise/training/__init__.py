"""The training loop, for one population."""
