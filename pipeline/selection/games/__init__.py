"""Ranks a game's agents by a tournament."""
