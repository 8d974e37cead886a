"""One job in its own process: the training loop, its checkpoints, metrics and resume state."""
