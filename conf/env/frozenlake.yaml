id: FrozenLake-v1
