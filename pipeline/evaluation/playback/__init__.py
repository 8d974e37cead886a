"""Shows an agent playing, alone or against a person."""
