"""Checking a run's settings, building its parts, and the training loop."""
