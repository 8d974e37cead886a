# The recipes that algo=auto chooses among. docs/auto.md explains how it chooses.
#
# A recipe has values as an experiment file does. It is tried if every condition under `when` holds. A condition names a
# field of pipeline/spec/profile.py, or affordable_steps, which is how many env steps the whole budget buys on one core.
# It lists the allowed values or, for a number, the lowest and the first that is too high.
# A small budget has room for only the first few recipes that suit, so the likeliest come first.
#
# No value may follow train.total_timesteps, as lin_1e-3 does, since a trial does not know how long it will train.

common:
  env:
    normalize: {unit_free: true}
    rescale_actions: true

recipes:
  # One agent, with few env steps to spend
  sac-few-steps:
    description: SAC with many updates for each env step
    when:
      actions: [continuous]
      observations: &flat [vector, discrete]
      agents: &alone [1, 2]
      affordable_steps: &few [0, 6e4]
    env: {n_envs: 1}
    algo:
      <<: &off_policy
        learning_starts: 2000
        batch_size: 128
        learning_rate: 1e-3
        train_freq: 1
        gradient_steps: 2
        tau: 0.01
        policy_kwargs: {net_arch: [64, 64]}
      name: sac
      ent_coef: auto_0.05
      n_steps: 3
      learning_starts: 500
      gradient_steps: 4

  dqn-few-steps:
    description: DQN with many updates for each env step
    when: {actions: [discrete], observations: *flat, agents: *alone, affordable_steps: *few}
    env: {n_envs: 1}
    algo:
      <<: &dqn
        name: dqn
        learning_starts: 2000
        buffer_size: 200_000
        batch_size: 128
        learning_rate: 1e-3
        train_freq: 1
        gradient_steps: 2
        target_update_interval: 1000
        n_steps: 3
        exploration_initial_eps: 0.05
        exploration_final_eps: 0.05
        double_q: true
        dueling: true
        ez_greedy: true
        policy_kwargs: {net_arch: [64, 64], layer_norm: true}
      learning_starts: 500
      target_update_interval: 125

  # One agent
  sac:
    description: SAC, which learns from a replay buffer
    when: {actions: [continuous], observations: *flat, agents: *alone, affordable_steps: &many [6e4, .inf]}
    env: {n_envs: 4}
    algo: {<<: *off_policy, name: sac, ent_coef: auto_0.05}

  tqc:
    description: TQC, a cautious SAC that learns from five steps at a time
    when: &continuous {actions: [continuous], observations: *flat, agents: *alone}
    env: {n_envs: 4}
    algo: {<<: *off_policy, name: tqc, ent_coef: auto_0.05, n_steps: 5}

  dqn:
    description: DQN, which learns from a replay buffer and explores by repeating actions
    when: {actions: [discrete], observations: *flat, agents: *alone, affordable_steps: *many}
    env: {n_envs: 8}
    algo: *dqn

  dqn-near:
    description: DQN, looking about 20 steps ahead
    when: {actions: [discrete], observations: *flat, agents: *alone}
    env: {n_envs: 8}
    algo:
      <<: *dqn
      gamma: 0.95
      n_steps: 1
      batch_size: 64
      target_update_interval: 500
      exploration_initial_eps: 0.1
      exploration_final_eps: 0.1
      ez_greedy: false

  # One agent, or several that act together
  ppo:
    description: PPO, looking about 100 steps ahead
    when: &any_flat {observations: *flat, is_game: [false]}
    env: {n_envs: 8}
    algo: &ppo
      name: ppo
      n_steps: 256
      batch_size: 128
      n_epochs: 6
      learning_rate: 6e-4
      ent_coef: 0.005

  td3-explore:
    description: TD3 with strong, lasting noise, for rewards that are hard to find
    when: *continuous
    env: {n_envs: 4}
    algo:
      <<: *off_policy
      name: td3
      gradient_steps: 1
      n_steps: 5
      action_noise: ornstein-uhlenbeck
      noise_std: 1.0

  ppo-far:
    description: PPO, looking thousands of steps ahead
    when: *any_flat
    env: {n_envs: 8}
    algo: {<<: *ppo, n_steps: 1024, gamma: 0.9999, gae_lambda: 0.98}

  ppo-memory:
    description: PPO that sees the last four observations
    when: {observations: [vector], is_game: [false]}
    env: {n_envs: 8, frame_stack: 4}
    algo: *ppo

  ppo-frequent:
    description: PPO with small, frequent updates
    when: {observations: [discrete], is_game: [false]}
    env: {n_envs: 16}
    algo: {<<: *ppo, n_steps: 16, batch_size: 64, n_epochs: 4, learning_rate: 3e-4, gae_lambda: 0.98}

  ppo-near:
    description: PPO, looking about 10 steps ahead
    when: {<<: *any_flat, has_sparse_rewards: [false]}
    env: {n_envs: 8}
    algo: {<<: *ppo, gamma: 0.9, gae_lambda: 0.8, learning_rate: 1e-3, ent_coef: 0.01}

  # Images
  ppo-cnn:
    description: PPO with a convolutional network
    when: &images {observations: [image], is_game: [false]}
    env: {n_envs: 8}
    algo: &cnn {name: ppo, n_steps: 128, batch_size: 256, n_epochs: 4, learning_rate: 2.5e-4, ent_coef: 0.01}

  ppo-cnn-memory:
    description: PPO with a convolutional network that sees the last four images
    when: *images
    env: {n_envs: 8, frame_stack: 4}
    algo: *cnn

  # Games. Advantages are not normalised, which makes ent_coef a fixed temperature.
  selfplay:
    description: PPO against itself, with frequent updates
    when: &games {is_game: [true]}
    env: {n_envs: 64}
    selfplay: {save_every: 25_000, past_share: 0.2}
    algo: &selfplay
      name: ppo
      n_steps: 16
      batch_size: 256
      n_epochs: 2
      learning_rate: 5e-4
      normalize_advantage: false
      ent_coef: 0.15
      policy_kwargs: {net_arch: [128, 128], activation_fn: relu}

  selfplay-wide:
    description: PPO against itself, with a wider network and larger batches
    when: *games
    env: {n_envs: 64}
    selfplay: {save_every: 100_000}
    algo:
      <<: *selfplay
      n_steps: 64
      batch_size: 512
      n_epochs: 3
      gamma: 0.9
      gae_lambda: 0.7
      learning_rate: 7e-4
      policy_kwargs: {net_arch: [256, 128], activation_fn: relu}
