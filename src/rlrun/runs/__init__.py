"""The folders of runs and sweeps, checkpoints, and loggers."""
