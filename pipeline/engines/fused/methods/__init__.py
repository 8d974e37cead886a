"""Runs a user's subclass of `pipeline.methods`. The kernels call out through `calls`, and `models` answers them."""
