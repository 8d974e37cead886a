# Seeded from the values published in RL Baselines3 Zoo 2.9.2 (Antonin Raffin and contributors, MIT licence).
# An env has the same budget in every file here, so that algorithms are compared fairly.
CartPole-v1:
  n_timesteps: 100_000
  n_envs: 8
  n_steps: 32
  batch_size: 256
  n_epochs: 20
  gamma: 0.98
  gae_lambda: 0.8
  learning_rate: lin_1e-3
  clip_range: lin_0.2

Acrobot-v1:
  n_timesteps: 200_000
  n_envs: 16
  normalize: true
  n_steps: 256
  n_epochs: 4
  gae_lambda: 0.94

Pendulum-v1:
  n_timesteps: 100_000
  n_envs: 4
  normalize: true
  n_steps: 1024
  gamma: 0.9
  learning_rate: 1e-3

MountainCar-v0:
  n_timesteps: 500_000
  n_envs: 16
  normalize: true
  n_steps: 16
  n_epochs: 4
  gae_lambda: 0.98

LunarLander-v3:
  n_timesteps: 500_000
  n_envs: 16
  n_steps: 1024
  n_epochs: 4
  gamma: 0.999
  gae_lambda: 0.98
  ent_coef: 0.01

FrozenLake-v1: {n_timesteps: 100_000, n_envs: 8, n_steps: 128}

HalfCheetah-v5:
  n_timesteps: 1_000_000
  normalize: true
  n_steps: 512
  n_epochs: 20
  gamma: 0.98
  gae_lambda: 0.92
  learning_rate: 2e-5
  clip_range: 0.1
  ent_coef: 4e-4
  vf_coef: 0.58
  max_grad_norm: 0.8
  policy_kwargs: {log_std_init: -2, ortho_init: false, activation_fn: relu, net_arch: [256, 256]}

Hopper-v5: {n_timesteps: 1_000_000, normalize: true}

minigrid:
  n_timesteps: 100_000
  env_wrapper: minigrid.wrappers.FlatObsWrapper
  normalize: true
  n_envs: 8
  n_steps: 128
  learning_rate: 2.5e-4

atari:
  n_timesteps: 10_000_000
  env_kwargs: {frameskip: 1}  # the wrapper skips frames itself
  env_wrapper: AtariWrapper
  frame_stack: 4
  <<: &atari
    n_envs: 8
    n_steps: 128
    n_epochs: 4
    batch_size: 256
    learning_rate: lin_2.5e-4
    clip_range: lin_0.1
    ent_coef: 0.01

atari-ram:
  <<: *atari
  n_timesteps: 10_000_000
  normalize: true
  gamma: 0.98
  clip_range: 0.2
  policy_kwargs: {net_arch: [256, 256], activation_fn: relu}

mpe:
  n_timesteps: 500_000
  n_envs: 8
  normalize: true
  n_steps: 512
  batch_size: 256
  gamma: 0.9
  gae_lambda: 0.8
  ent_coef: 0.01
  learning_rate: lin_3e-3

# Any game under self-play, with rewards of about ±1. Unnormalised advantages make ent_coef a fixed temperature. A high one
# damps cycling, and visits the positions that a weak player leads to.
selfplay:
  n_timesteps: 1_000_000
  n_envs: 64
  n_steps: 16
  batch_size: 256
  n_epochs: 2
  normalize_advantage: false
  ent_coef: 0.15
  learning_rate: lin_1e-3
  past_share: 0.2
  policy_kwargs: {net_arch: [128, 128], activation_fn: relu}

classic/connect_four-v3:
  n_timesteps: 7_000_000
  n_envs: 64
  n_steps: 64
  batch_size: 512
  n_epochs: 3
  gamma: 0.9
  gae_lambda: 0.7
  ent_coef: 0.15
  learning_rate: lin_1.5e-3
  policy_kwargs: {net_arch: [256, 128], activation_fn: relu}
