id: mpe/simple_spread-v4
