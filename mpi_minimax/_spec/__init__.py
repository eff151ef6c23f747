"""From YAML text to a checked, typed description of one run."""
