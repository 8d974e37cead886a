"""A search's decisions: its space, which trials to try, which to stop, and what came of it.

It runs nothing. `sweep/schedulers/search.py` schedules the trials.
"""
