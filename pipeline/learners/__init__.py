"""Builds what a job trains: an algorithm's model on its engine, with its envs and its preprocessing."""
