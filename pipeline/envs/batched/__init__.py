"""Envs that step a whole batch at once: Gymnasium's `VectorEnv` and SB3's `VecEnv`."""
