"""`algo=auto` trains a portfolio of recipes in turns, and gives most of its budget to those that score best.

This package decides. `sweep/planning/auto_plan.py` and `sweep/schedulers/auto.py` act on its decisions.
"""
