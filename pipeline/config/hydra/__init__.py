"""Everything that uses Hydra to parse a command and compose its config files."""
