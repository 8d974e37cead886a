"""SB3's A2C and PPO for small MLPs, with the rollout and the update compiled by Numba.

`engine` and `cache` are light. `models` holds the SB3 subclasses, and the other modules the compiled kernels.
"""
