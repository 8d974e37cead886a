"""Independent learners: one A2C or PPO model for each policy of an env with several agents."""
