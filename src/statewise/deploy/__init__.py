"""What users do with a trained policy: watch it, and export it."""
