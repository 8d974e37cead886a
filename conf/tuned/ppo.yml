# Seeded from the values published in RL Baselines3 Zoo 2.9.2 (Antonin Raffin and contributors, MIT licence).
# An env has the same budget in every file here, so that algorithms are compared fairly.
CartPole-v1:
  n_timesteps: 100_000
  n_envs: 8
  n_steps: 32
  batch_size: 256
  n_epochs: 20
  gamma: 0.98
  gae_lambda: 0.8
  learning_rate: lin_1e-3
  clip_range: lin_0.2

Acrobot-v1:
  n_timesteps: 200_000
  n_envs: 16
  normalize: true
  n_steps: 256
  n_epochs: 4
  gae_lambda: 0.94

Pendulum-v1:
  n_timesteps: 100_000
  n_envs: 4
  normalize: true
  n_steps: 1024
  gamma: 0.9
  learning_rate: 1e-3

MountainCar-v0:
  n_timesteps: 500_000
  n_envs: 16
  normalize: true
  n_steps: 16
  n_epochs: 4
  gae_lambda: 0.98

LunarLander-v3:
  n_timesteps: 500_000
  n_envs: 16
  n_steps: 1024
  n_epochs: 4
  gamma: 0.999
  gae_lambda: 0.98
  ent_coef: 0.01
