# Seeded from the values published in RL Baselines3 Zoo 2.9.2 (Antonin Raffin and contributors, MIT licence).
# An env has the same budget in every file here, so that algorithms are compared fairly.
Pendulum-v1:
  n_timesteps: 100_000
  gamma: 0.98
  buffer_size: 200_000
  learning_starts: 5000
  noise_type: normal
  noise_std: 0.1

HalfCheetah-v5: &mujoco {n_timesteps: 1_000_000, learning_starts: 10_000, noise_type: normal}
Hopper-v5: *mujoco
