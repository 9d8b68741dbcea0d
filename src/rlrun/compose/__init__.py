"""From YAML files and the command line to typed settings, through Hydra."""
