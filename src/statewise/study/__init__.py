"""Tune each variant fairly, confirm the winners on unseen seeds, and judge them."""
