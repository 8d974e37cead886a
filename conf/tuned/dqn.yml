# Seeded from the values published in RL Baselines3 Zoo 2.9.2 (Antonin Raffin and contributors, MIT licence).
# An env has the same budget in every file here, so that algorithms are compared fairly.
CartPole-v1:
  n_timesteps: 100_000
  learning_rate: 2.3e-3
  batch_size: 64
  buffer_size: 100_000
  learning_starts: 1000
  target_update_interval: 10
  train_freq: 256
  gradient_steps: 128
  exploration_fraction: 0.08
  exploration_final_eps: 0.04
  policy_kwargs: {net_arch: [256, 256]}

Acrobot-v1: &acrobot
  n_timesteps: 200_000
  learning_rate: 6.3e-4
  batch_size: 128
  buffer_size: 50_000
  learning_starts: 0
  target_update_interval: 250
  gradient_steps: -1
  exploration_fraction: 0.06
  exploration_final_eps: 0.1
  policy_kwargs: {net_arch: [256, 256]}

MountainCar-v0:
  n_timesteps: 500_000
  learning_rate: 4e-3
  batch_size: 128
  buffer_size: 10_000
  learning_starts: 1000
  gamma: 0.98
  target_update_interval: 600
  train_freq: 16
  gradient_steps: 8
  exploration_fraction: 0.05
  exploration_final_eps: 0.07
  policy_kwargs: {net_arch: [256, 256]}

LunarLander-v3:
  <<: *acrobot
  n_timesteps: 500_000
  exploration_fraction: 0.03

minigrid: {n_timesteps: 100_000, env_wrapper: minigrid.wrappers.FlatObsWrapper, buffer_size: 20_000}

atari:
  n_timesteps: 10_000_000
  env_kwargs: {frameskip: 1}  # the wrapper skips frames itself
  env_wrapper: AtariWrapper
  frame_stack: 4
  buffer_size: 100_000
  learning_starts: 100_000
  target_update_interval: 1000
  exploration_final_eps: 0.01
