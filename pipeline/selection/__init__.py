"""Chooses the best agent and ranks the configs, for a sweep and for stored agents alike."""
