"""A search's reasoning: its space, which trials to try, which to stop, and what came of it.

It runs nothing. `sweep/search.py` trains the trials.
"""
