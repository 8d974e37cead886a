"""SAC, TD3, DDPG and DQN, and the algorithms that build on them."""
