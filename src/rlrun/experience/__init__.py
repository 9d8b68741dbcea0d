"""Gathering experience and computing returns from it."""
