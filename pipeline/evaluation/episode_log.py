"""Notes the values of `eval.metric` during an episode, and enough to tell whether it repeats another."""

import hashlib
import pickle
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from pipeline import stats
from pipeline.envs.finite import not_finite
from pipeline.envs.wrappers.episode_statistics import EpisodeStatistics
from pipeline.envs.wrappers.isolated_rng import IsolatedRNG
from pipeline.envs.wrappers.wrapper_state import layers
from pipeline.errors import MetricError, suggest
from pipeline.spec import EvalSpec

_REDUCTIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "last": lambda values: values[-1],
    "sum": sum,
    "mean": stats.mean,
    "min": min,
    "max": max,
}


class EpisodeLog:
    """The metric is taken from the env's own steps, as the return is. Only if they lack it, from the wrappers'."""

    def __init__(self, settings: EvalSpec, statistics: EpisodeStatistics) -> None:
        self._settings, self._key, self._statistics = settings, settings.info_metric, statistics
        self._checksum = 0.0
        self._own_values: list[tuple[int, float]] = []  # each with its step
        self._wrapped_values: list[tuple[int, float]] = []
        self._start = self._generators = ""

    def start(self, env: gym.Env, observation: Any) -> None:
        self._start, self._generators = _digest(observation), _generators(env)

    def add_own_step(self, score_so_far: float, info: Mapping[str, Any]) -> None:
        self._checksum += score_so_far  # so that the order of the rewards counts
        self._add(self._own_values, info)

    def add_wrapped_step(self, info: Mapping[str, Any]) -> None:
        if not self._own_values:
            self._add(self._wrapped_values, info)

    def _add(self, values: list[tuple[int, float]], info: Mapping[str, Any]) -> None:
        if self._key and (value := info.get(self._key)) is not None:
            try:
                number = value if type(value) is float else float(np.asarray(value).item())
            except (TypeError, ValueError):
                fix = "It must be one number."
                raise MetricError(f"eval.metric: info[{self._key!r}] is {value!r:.80}. {fix}") from None
            values.append((self._statistics.length, number))

    def _counted(self) -> list[tuple[int, float]]:
        values = self._own_values or self._wrapped_values
        return values[-1:] if self._settings.reduce == "last" else values

    def metric_fault(self) -> tuple[int, str] | None:
        """Returns the step and the name of the first NaN or inf among the values that make up the metric."""
        return next(((step, text) for step, value in self._counted() if (text := not_finite(value))), None)

    def metric(self, last_info: Mapping[str, Any]) -> float:
        """Returns the metric, reduced over the steps that had the key."""
        if not (values := [value for _, value in self._counted()]):
            fix = suggest(str(self._key), [*map(str, last_info), "return", "length"])
            raise MetricError(f"eval.metric: no step of an episode had {self._key!r} in its info. {fix}")
        return _REDUCTIONS[self._settings.reduce](values)

    def identity(self, env: gym.Env, is_sampled: bool, *outcome: Any) -> tuple[str | None, str]:
        """Returns a hash of the episode's start, if chance had a part after it, and a hash of the whole episode."""
        had_chance = is_sampled or _generators(env) != self._generators
        return self._start if had_chance else None, _digest((self._start, self._checksum, outcome))


def _generators(env: gym.Env) -> str:
    """Returns a hash of the states of the random generators that the env and its wrappers hold."""
    own = env.unwrapped
    holders = [own, getattr(getattr(own, "unshaped", own), "unwrapped", own), vars(own).get("inner"), *layers(env)]
    values = (value for holder in holders for value in getattr(holder, "__dict__", {}).values())
    states = [each for each in values if isinstance(each, np.random.Generator | np.random.RandomState | random.Random)]
    return _digest([states, [each._state[:2] for each in holders if isinstance(each, IsolatedRNG)]])


def _digest(value: Any) -> str:
    return hashlib.blake2b(pickle.dumps(value), digest_size=6).hexdigest()
