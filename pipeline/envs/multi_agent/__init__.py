"""Adapts the APIs for envs with several agents."""
