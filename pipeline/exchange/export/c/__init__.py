"""Writes an agent as plain C99."""
