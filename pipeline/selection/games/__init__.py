"""Chooses opponents for a game's agents, and ranks the agents by a tournament."""
