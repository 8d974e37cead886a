"""Turns zips from SB3 and RL Zoo into agent folders."""
