# An env has the same budget in every file here, so that algorithms are compared fairly.
# n_envs is for each worker.
CartPole-v1: {n_timesteps: 100_000, n_envs: 8, n_steps: 10, normalize: true, ent_coef: 0.0, learning_rate: lin_1e-3}
Acrobot-v1: {n_timesteps: 200_000, n_envs: 8, n_steps: 10, normalize: true, ent_coef: 0.0}
mpe: {n_timesteps: 500_000, n_envs: 8, normalize: true, gamma: 0.95, ent_coef: 0.0, learning_rate: lin_2e-3}

atari:
  n_timesteps: 10_000_000
  env_kwargs: {frameskip: 1}  # the wrapper skips frames itself
  env_wrapper: AtariWrapper
  frame_stack: 4
  <<: &atari
    n_envs: 4
    n_steps: 20
    vf_coef: 0.25
    learning_rate: lin_7e-4

atari-ram:
  <<: *atari
  n_timesteps: 10_000_000
  normalize: true
  n_envs: 8
  n_steps: 16
  gamma: 0.98
  gae_lambda: 0.95
  learning_rate: lin_3e-4
