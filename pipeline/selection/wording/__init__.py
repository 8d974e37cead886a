"""Turns a selection into sentences, labels and tables."""
