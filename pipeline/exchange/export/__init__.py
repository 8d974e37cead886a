"""Writes an agent as files that run without this package."""
