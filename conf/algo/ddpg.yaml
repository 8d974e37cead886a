name: ddpg
_library_:  # the arguments that it takes, with SB3's defaults
  learning_rate: 0.001
  buffer_size: 1000000
  learning_starts: 100
  batch_size: 256
  tau: 0.005
  gamma: 0.99
  train_freq: 1
  gradient_steps: 1
  action_noise: null
  noise_std: 0.1
  replay_buffer_class: null
  replay_buffer_kwargs: null
  optimize_memory_usage: false
  n_steps: 1
