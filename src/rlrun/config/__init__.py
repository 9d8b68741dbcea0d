"""Typed settings, and the YAML text that holds them."""
