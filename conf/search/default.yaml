# A space for each algorithm, in the syntax of the command line. There, a range replaces a key's, and a value pins it.
trials: 30
spaces:
  ppo: &ppo
    algo.learning_rate: tag(log, interval(3e-5, 5e-3))
    algo.n_steps: choice(32, 64, 128, 256, 512, 1024, 2048)
    algo.batch_size: choice(32, 64, 128, 256)
    algo.n_epochs: choice(4, 10, 20)
    algo.gamma: &gamma choice(0.9, 0.95, 0.98, 0.99, 0.995, 0.999)
    algo.gae_lambda: &lambda choice(0.8, 0.9, 0.95, 0.98, 1.0)
    algo.ent_coef: &entropy tag(log, interval(1e-6, 3e-2))
  maskable_ppo: *ppo
  recurrent_ppo: *ppo
  a2c: &a2c
    algo.learning_rate: tag(log, interval(1e-4, 1e-2))
    algo.n_steps: choice(5, 8, 16, 32, 64)
    algo.gamma: *gamma
    algo.gae_lambda: *lambda
    algo.ent_coef: *entropy
    algo.normalize_advantage: choice(false, true)
  a3c: *a2c
  vpg:
    <<: *a2c
    algo.learning_rate: tag(log, interval(3e-4, 3e-2))
    algo.n_steps: choice(16, 32, 64, 128, 256, 512, 1024)
  acktr:
    algo.kfac_clip: tag(log, interval(1e-4, 3e-2))
    algo.n_steps: choice(5, 10, 20, 40, 80, 160)
    algo.gamma: *gamma
    algo.gae_lambda: *lambda
    algo.ent_coef: *entropy
  trpo:
    algo.target_kl: tag(log, interval(1e-3, 1e-1))
    algo.learning_rate: tag(log, interval(1e-4, 5e-3))
    algo.n_steps: choice(128, 256, 512, 1024, 2048)
    algo.gamma: *gamma
    algo.gae_lambda: *lambda
  dqn: &dqn
    algo.learning_rate: tag(log, interval(3e-5, 5e-3))
    algo.batch_size: choice(32, 64, 128, 256)
    algo.gamma: *gamma
    algo.target_update_interval: tag(log, int(interval(10, 10000)))
    algo.exploration_fraction: interval(0.05, 0.5)
    algo.exploration_final_eps: interval(0.01, 0.15)
  qrdqn: *dqn
  sac: &sac
    algo.learning_rate: tag(log, interval(1e-4, 3e-3))
    algo.batch_size: choice(64, 128, 256, 512)
    algo.gamma: *gamma
    algo.tau: tag(log, interval(0.002, 0.05))
  tqc: *sac
  droq: *sac
  crossq:
    algo.learning_rate: tag(log, interval(1e-4, 3e-3))
    algo.batch_size: choice(64, 128, 256, 512)
    algo.gamma: *gamma
    algo.policy_delay: choice(1, 2, 3, 5)
  td3: &td3
    <<: *sac
    algo.action_noise: choice(normal, ornstein-uhlenbeck)
    algo.noise_std: interval(0.05, 0.5)
  ddpg: *td3
  bc:
    algo.learning_rate: tag(log, interval(1e-4, 5e-3))
    algo.batch_size: choice(64, 128, 256, 512)
    algo.policy_kwargs.activation_fn: choice(relu, tanh)
    algo.policy_kwargs.layer_norm: choice(false, true)
  td3_bc:
    algo.learning_rate: tag(log, interval(1e-4, 2e-3))
    algo.batch_size: choice(64, 128, 256, 512)
    algo.alpha: tag(log, interval(0.3, 30))
    algo.gamma: *gamma
