"""The YAML settings that ship with rlrun."""
