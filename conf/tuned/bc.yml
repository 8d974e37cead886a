# Its steps are gradient steps.
default:
  n_timesteps: 20000
  learning_rate: lin_2e-3
  normalize: {unit_free: true}
  rescale_actions: true
  policy_kwargs: {net_arch: {pi: [128, 128], vf: []}}
