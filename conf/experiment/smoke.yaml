# A few seconds of training: enough to see that an env and its settings get through every stage.
train:
  total_timesteps: 2048
  checkpoint_every: 1024
eval:
  episodes: 3
  max_episodes: 3
  test_episodes: 5
