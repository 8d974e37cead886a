# An env has the same budget in every file here, so that algorithms are compared fairly.
CartPole-v1: {n_timesteps: 100_000, n_envs: 8, normalize: true}
Acrobot-v1: {n_timesteps: 200_000, n_envs: 16, normalize: true, gae_lambda: 0.95, ent_coef: 0.0}
Pendulum-v1: {n_timesteps: 100_000, n_envs: 8, normalize: true, gamma: 0.9, gae_lambda: 0.9, ent_coef: 0.0, kfac_clip: 0.01}
