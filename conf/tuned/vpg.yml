# An env has the same budget in every file here, so that algorithms are compared fairly.
CartPole-v1: {n_timesteps: 100_000, n_envs: 8, n_steps: 64, normalize: true, learning_rate: lin_5e-3}
Acrobot-v1: {n_timesteps: 200_000, n_envs: 8, n_steps: 64, normalize: true, learning_rate: lin_5e-3}
mpe: {n_timesteps: 500_000, n_envs: 8, n_steps: 25, normalize: true, gamma: 0.95, learning_rate: lin_5e-3}
