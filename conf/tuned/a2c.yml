# Seeded from the values published in RL Baselines3 Zoo 2.9.2 (Antonin Raffin and contributors, MIT licence).
# An env has the same budget in every file here, so that algorithms are compared fairly.
CartPole-v1: {n_timesteps: 100_000, n_envs: 8}
Acrobot-v1: {n_timesteps: 200_000, n_envs: 16, normalize: true}
MountainCar-v0: {n_timesteps: 500_000, n_envs: 16, normalize: true}

Pendulum-v1:
  n_timesteps: 100_000
  n_envs: 8
  normalize: true
  n_steps: 8
  gamma: 0.9
  gae_lambda: 0.9
  vf_coef: 0.4
  learning_rate: lin_2e-3

LunarLander-v3:
  n_timesteps: 500_000
  n_envs: 8
  gamma: 0.995
  learning_rate: lin_8.3e-4
  ent_coef: 1e-5

FrozenLake-v1: {n_timesteps: 100_000, n_envs: 8}
HalfCheetah-v5: {n_timesteps: 1_000_000, normalize: true}
Hopper-v5: {n_timesteps: 1_000_000, normalize: true}
minigrid: {n_timesteps: 100_000, env_wrapper: minigrid.wrappers.FlatObsWrapper, normalize: true, n_envs: 8}

atari:
  n_timesteps: 10_000_000
  env_kwargs: {frameskip: 1}  # the wrapper skips frames itself
  env_wrapper: AtariWrapper
  frame_stack: 4
  n_envs: 16
  ent_coef: 0.01
  vf_coef: 0.25
  policy_kwargs: {optimizer_class: RMSpropTFLike, optimizer_kwargs: {eps: 1e-5}}

atari-ram: {n_timesteps: 10_000_000, normalize: true, n_envs: 16, ent_coef: 0.01, vf_coef: 0.25}

mpe: {n_timesteps: 500_000, n_envs: 8, normalize: true, gamma: 0.95, learning_rate: lin_2e-3}
