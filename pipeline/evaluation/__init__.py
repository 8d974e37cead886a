"""Plays stored agents on seeded episodes, and remembers their scores."""
