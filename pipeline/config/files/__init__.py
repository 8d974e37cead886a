"""Reads the files that users type or save: YAML, CSV, scenarios and presets."""
