"""Run folders, and getting runs trained."""
