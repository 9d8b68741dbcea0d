"""Signals, processes, threads and imports."""
