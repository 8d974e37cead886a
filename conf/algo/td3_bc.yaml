name: td3_bc
_library_:  # the arguments that it takes, with the paper's values
  learning_rate: 0.0003
  batch_size: 256
  tau: 0.005
  gamma: 0.99
  n_steps: 1
  policy_delay: 2
  target_policy_noise: 0.2
  target_noise_clip: 0.5
  alpha: 2.5
