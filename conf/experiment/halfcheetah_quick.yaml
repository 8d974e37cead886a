# SAC on HalfCheetah, tuned for the least time to a score of 4,000 on one core, not for the highest final score.
env: halfcheetah
algo:
  name: sac
  learning_starts: 5000
  learning_rate: 1e-3
  batch_size: 128
  policy_kwargs: {net_arch: [64, 64]}
train:
  total_timesteps: 100_000
