"""Builds users' envs, adapts them to what SB3 can learn from, and runs them side by side."""
