"""Data sets on the disk: their formats, and the checks that turn them into experience."""
