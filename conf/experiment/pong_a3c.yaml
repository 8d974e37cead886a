# Pong from its 128 bytes of RAM, with three asynchronous workers.
env: pong_ram
algo:
  name: a3c
  workers: 3
  policy_kwargs: {net_arch: [256, 256], activation_fn: relu}
eval:
  episodes: 3
  max_episodes: 10
  test_episodes: 10
