id: mpe/simple_adversary-v3
