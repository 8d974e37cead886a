name: a3c
_library_:  # the arguments that it takes, with their defaults
  workers: 2
  learning_rate: 0.0007
  n_steps: 5
  gamma: 0.99
  gae_lambda: 1.0
  ent_coef: 0.01
  vf_coef: 0.5
  max_grad_norm: 0.5
  rms_prop_eps: 1.0e-05
  use_rms_prop: true
  use_sde: false
  sde_sample_freq: -1
  rollout_buffer_class: null
  rollout_buffer_kwargs: null
  normalize_advantage: false
  stats_window_size: 100
