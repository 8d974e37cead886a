name: acktr
_library_:  # the arguments that it takes, with their defaults
  learning_rate: 0.25
  n_steps: 20
  gamma: 0.99
  gae_lambda: 1.0
  normalize_advantage: false
  ent_coef: 0.01
  kfac_clip: 0.001
  kfac_damping: 0.01
  kfac_decay: 0.95
  kfac_momentum: 0.9
  kfac_update: 10
  stats_window_size: 100
