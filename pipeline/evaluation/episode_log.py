"""What is noted during an episode: the values of `eval.metric`, and enough to tell whether it repeats another."""

import hashlib
import pickle
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from pipeline import stats
from pipeline.envs.isolated_rng import IsolatedRNG
from pipeline.envs.wrapper_state import layers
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

    def __init__(self, settings: EvalSpec) -> None:
        self._settings, self._key = settings, settings.info_metric
        self._checksum = 0.0
        self._own_values: list[Any] = []
        self._wrapped_values: list[Any] = []
        self._start = self._generators = ""

    def start(self, env: gym.Env, observation: Any) -> None:
        self._start, self._generators = _digest(observation), _generators(env)

    def add_own_step(self, score_so_far: float, info: Mapping[str, Any]) -> None:
        self._checksum += score_so_far  # so that the order of the rewards counts
        self._add(self._own_values, info)

    def add_wrapped_step(self, info: Mapping[str, Any]) -> None:
        if not self._own_values:
            self._add(self._wrapped_values, info)

    def _add(self, values: list[Any], info: Mapping[str, Any]) -> None:
        if self._key and (value := info.get(self._key)) is not None:
            try:
                values.append(value if type(value) is float else float(np.asarray(value).item()))
            except (TypeError, ValueError):
                raise MetricError(
                    f"eval.metric: info[{self._key!r}] is {value!r:.80}. It must be one number."
                ) from None

    def metric(self, last_info: Mapping[str, Any]) -> float:
        """Over the steps that had the key."""
        if not (values := self._own_values or self._wrapped_values):
            fix = suggest(str(self._key), [*map(str, last_info), "return", "length"])
            raise MetricError(f"eval.metric: no step of an episode had {self._key!r} in its info. {fix}")
        if not np.isfinite(values[-1:] if self._settings.reduce == "last" else values).all():
            raise MetricError(f"eval.metric: info[{self._key!r}] was NaN or infinite. It must be a finite number.")
        return _REDUCTIONS[self._settings.reduce](values)

    def identity(self, env: gym.Env, is_sampled: bool, *outcome: Any) -> tuple[str | None, str]:
        """Hashes of how it started, if chance had a part after that, and of how it went."""
        had_chance = is_sampled or _generators(env) != self._generators
        return self._start if had_chance else None, _digest((self._start, self._checksum, outcome))


def _generators(env: gym.Env) -> str:
    """The states of those that the env and its wrappers hold."""
    own = env.unwrapped
    holders = [own, getattr(getattr(own, "unshaped", own), "unwrapped", own), vars(own).get("inner"), *layers(env)]
    values = (value for holder in holders for value in getattr(holder, "__dict__", {}).values())
    states: list[Any] = [
        v for v in values if isinstance(v, np.random.Generator | np.random.RandomState | random.Random)
    ]
    return _digest([states, [each._state[:2] for each in holders if isinstance(each, IsolatedRNG)]])


def _digest(value: Any) -> str:
    return hashlib.blake2b(pickle.dumps(value), digest_size=6).hexdigest()
