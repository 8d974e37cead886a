name: dqn
_library_:  # the arguments that it takes, with SB3's defaults
  learning_rate: 0.0001
  buffer_size: 1000000
  learning_starts: 100
  batch_size: 32
  tau: 1.0
  gamma: 0.99
  train_freq: 4
  gradient_steps: 1
  replay_buffer_class: null
  replay_buffer_kwargs: null
  optimize_memory_usage: false
  n_steps: 1
  target_update_interval: 10000
  exploration_fraction: 0.1
  exploration_initial_eps: 1.0
  exploration_final_eps: 0.05
  max_grad_norm: 10
  stats_window_size: 100
  # The rest are the pipeline's own.
  double_q: false
  dueling: false
  prioritized_replay: false
  prioritized_replay_alpha: 0.6
  prioritized_replay_beta: 0.4
  ez_greedy: false
