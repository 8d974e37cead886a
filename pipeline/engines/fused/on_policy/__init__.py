"""The fused engine's on-policy algorithms: A2C, PPO and VPG."""
