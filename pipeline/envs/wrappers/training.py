"""Wrappers that only the training envs have, for `env.randomize` and `train.constrained`."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from pipeline.errors import MetricError
from pipeline.seeds import derive
from pipeline.spec import Constraint


class RandomAttributes(gym.Wrapper):
    """Draws attributes of the env before each reset. One that is a whole number stays one."""

    def __init__(self, env: gym.Env, ranges: Mapping[str, tuple[float, float]]) -> None:
        super().__init__(env)
        self._ranges, self._generator = dict(ranges), np.random.default_rng()
        self._are_whole = {name: isinstance(env.get_wrapper_attr(name), int | np.integer) for name in ranges}
        self.drawn_attributes: dict[str, float] = {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        generator = self._generator = (
            self._generator if seed is None else np.random.default_rng(derive(seed, "randomize"))
        )
        for name, (low, high) in self._ranges.items():
            is_whole = self._are_whole[name] and low % 1 == high % 1 == 0
            value = int(generator.integers(int(low), int(high) + 1)) if is_whole else generator.uniform(low, high)
            self.env.set_wrapper_attr(name, value)
            self.drawn_attributes[name] = value
        return self.env.reset(seed=seed, options=options)


class Costs(NamedTuple):
    """What an env has met lately. `costs` and `episodes` have a column for each limit, and lower is better in both."""

    rewards: list[float]  # of each step, without the penalty
    costs: list[list[float]]  # of each step
    episodes: list[list[float]]  # how far each finished episode's value was past the limit


class PenalizedReward(gym.Wrapper):
    """Takes each limit's cost, times its multiplier, from the reward.

    An episode's costs add up to its reduced value. For a mean, they are the values less the limit, so that an agent
    gains nothing by ending its episode early.
    """

    def __init__(self, env: gym.Env, constraints: Mapping[str, Constraint]) -> None:
        super().__init__(env)
        self._limits = [(key, own.reduce, *bound) for key, own in constraints.items() for bound in own.bounds]
        self._multipliers, self._met = [0.0] * len(self._limits), Costs([], [], [])
        self._reduced: list[float | None] = [None] * len(self._limits)
        self._steps = 0

    def exchange_costs(self, multipliers: list[float] | None = None) -> Costs:
        """Returns what the env has met since the last call, and sets the multipliers if any are given."""
        met, self._met, self._multipliers = self._met, Costs([], [], []), multipliers or self._multipliers
        return met

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._reduced, self._steps = [None] * len(self._limits), 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        costs, self._steps = [self._cost(index, info) for index in range(len(self._limits))], self._steps + 1
        self._met.rewards.append(float(reward))
        self._met.costs.append(costs)
        if terminated or truncated:
            ends = zip(self._limits, self._reduced, strict=True)
            past = [s * ((v or 0) / (self._steps if how == "mean" else 1) - limit) for (_, how, s, limit), v in ends]
            self._met.episodes.append(past)
        penalty = sum(multiplier * cost for multiplier, cost in zip(self._multipliers, costs, strict=True))
        return observation, float(reward) - penalty, terminated, truncated, info

    def _cost(self, index: int, info: Mapping[str, Any]) -> float:
        (key, how, sign, limit), before = self._limits[index], self._reduced[index]
        if (given := info.get(key)) is None:
            return 0.0
        if not math.isfinite(value := given if type(given) is float else float(np.asarray(given).item())):
            raise MetricError(f"eval.constraints.{key}: the env returned {value} in info[{key!r}] during training.")
        if how in ("mean", "sum"):
            self._reduced[index] = (before or 0) + value
            return sign * (value - limit if how == "mean" else value)
        after = self._reduced[index] = (
            value if before is None or how == "last" else (max if how == "max" else min)(before, value)
        )
        return sign * (after - (limit if before is None else before))
