name: vpg
_library_:  # the arguments that it takes, with their defaults
  learning_rate: 0.003
  n_steps: 1024
  gamma: 0.99
  use_baseline: true
  gae_lambda: 0.97
  normalize_advantage: true
  ent_coef: 0.0
  vf_coef: 0.5
  max_grad_norm: 10.0
  workers: 1
  stats_window_size: 100
