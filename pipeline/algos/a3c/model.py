"""What one worker computes is A2C's gradient."""

from typing import Any

from stable_baselines3 import A2C


class A3C(A2C):
    """`workers` is read by whoever calls for the training. A lone one has no need of a process of its own."""

    def __init__(self, policy: Any, env: Any, workers: int = 2, ent_coef: float = 0.01, **arguments: Any) -> None:
        super().__init__(policy, env, ent_coef=ent_coef, **arguments)
        self.workers = workers
