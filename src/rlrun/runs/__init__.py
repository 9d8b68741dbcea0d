"""A run's folder, logs and process."""
