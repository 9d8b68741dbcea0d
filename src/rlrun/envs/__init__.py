"""Building and stepping envs."""
