# Seeded from the values published in RL Baselines3 Zoo 2.9.2 (Antonin Raffin and contributors, MIT licence).
# An env has the same budget in every file here, so that algorithms are compared fairly.
Pendulum-v1: {n_timesteps: 100_000, learning_rate: 1e-3}

HalfCheetah-v5: &mujoco {n_timesteps: 1_000_000, learning_starts: 10_000}
Hopper-v5: *mujoco
