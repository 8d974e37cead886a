# Its steps are gradient steps.
default:
  n_timesteps: 50000
  normalize: {unit_free: true}
  policy_kwargs: {net_arch: [128, 128]}
