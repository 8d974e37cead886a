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
  policy_kwargs: {net_arch: [256, 256], n_quantiles: 10}
