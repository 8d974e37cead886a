# Seeded from the values published in RL Baselines3 Zoo 2.9.2 (Antonin Raffin and contributors, MIT licence).
# An env has the same budget in every file here, so that algorithms are compared fairly.
CartPole-v1: {n_timesteps: 100_000, n_envs: 2, n_steps: 512, batch_size: 512, cg_damping: 1e-3, gae_lambda: 0.98, n_critic_updates: 20}
Acrobot-v1: {n_timesteps: 200_000, n_envs: 2, n_steps: 1024, normalize: true}
Pendulum-v1: {n_timesteps: 100_000, n_envs: 2, n_steps: 1024, gamma: 0.9, n_critic_updates: 15, use_sde: true, sde_sample_freq: 4}
