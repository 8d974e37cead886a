"""A2C, PPO and VPG."""
