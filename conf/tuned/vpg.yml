# An env has the same budget in every file here, so that algorithms are compared fairly.
CartPole-v1:
  n_timesteps: 100_000
  <<: &steady  # normalised advantages make the policy certain too soon
    n_envs: 8
    n_steps: 32
    gae_lambda: 1.0
    normalize_advantage: false
    ent_coef: 0.01
    learning_rate: lin_2e-3

Acrobot-v1: {<<: *steady, n_timesteps: 200_000, normalize: true}
mpe: {<<: *steady, n_timesteps: 500_000, normalize: true, gamma: 0.9, gae_lambda: 0.8}
