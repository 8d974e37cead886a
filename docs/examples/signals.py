import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

SCOUT, PORTER = 0, 1


class Signals(ParallelEnv):
    """A scout sees which of three doors is open, and signals. Both are paid if the porter then picks it."""

    metadata = {"name": "signals"}

    def __init__(self) -> None:
        self.possible_agents = [SCOUT, PORTER]
        self.generator = np.random.default_rng()

    def observation_space(self, agent: int) -> spaces.Space:
        return spaces.Discrete(3 if agent == SCOUT else 8)

    def action_space(self, agent: int) -> spaces.Space:
        return spaces.Discrete(8 if agent == SCOUT else 3)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple:
        if seed is not None:
            self.generator = np.random.default_rng(seed)
        self.door, self.agents = self.generator.integers(3), [SCOUT, PORTER]
        self.has_signalled = False
        return {SCOUT: self.door, PORTER: 0}, {SCOUT: {}, PORTER: {}}

    def step(self, actions: dict) -> tuple:
        is_over, self.has_signalled = self.has_signalled, True
        reward = float(is_over and actions[PORTER] == self.door)
        observations = {SCOUT: self.door, PORTER: actions[SCOUT]}
        rewards, terminations, truncations = (dict.fromkeys(self.agents, value) for value in (reward, is_over, False))
        self.agents = [] if is_over else self.agents
        return observations, rewards, terminations, truncations, {SCOUT: {}, PORTER: {}}
