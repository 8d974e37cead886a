"""Notes an episode's values of the metric and the constraints, and enough to tell whether it repeats another."""

import hashlib
import pickle
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from pipeline import stats
from pipeline.envs.finite import not_finite
from pipeline.envs.wrappers.episode_statistics import EpisodeStatistics
from pipeline.envs.wrappers.isolated_rng import IsolatedRNG
from pipeline.envs.wrappers.wrapper_state import layers
from pipeline.errors import MetricError, suggest
from pipeline.evaluation.limits import limit_key
from pipeline.spec import EvalSpec

_REDUCTIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "last": lambda values: values[-1],
    "sum": sum,
    "mean": stats.mean,
    "min": min,
    "max": max,
}


class InfoSeries:
    """One info value over an episode, from the env's own steps or, if they lack it, from the wrappers'."""

    def __init__(self, setting: str, key: str, reduce: str) -> None:
        self.setting, self.key, self._reduce = setting, key, reduce
        self.own: list[tuple[int, float]] = []  # each with its step
        self.wrapped: list[tuple[int, float]] = []

    def add(self, values: list[tuple[int, float]], info: Mapping[str, Any], step: int) -> None:
        if (value := info.get(self.key)) is not None:
            try:
                values.append((step, value if type(value) is float else float(np.asarray(value).item())))
            except (TypeError, ValueError):
                raise MetricError(
                    f"{self.setting}: info[{self.key!r}] is {value!r:.80}. It must be one number."
                ) from None

    def _counted(self) -> list[tuple[int, float]]:
        values = self.own or self.wrapped
        return values[-1:] if self._reduce == "last" else values

    def fault(self) -> tuple[int, str] | None:
        """Returns the step and the name of the first NaN or inf among the values that count."""
        return next(((step, text) for step, value in self._counted() if (text := not_finite(value))), None)

    def reduced(self, known: Iterable[str], steps: int) -> float:
        """Returns the value over the steps that had the key. A limit on a mean needs it at each of the `steps`."""
        if not (values := [value for _, value in self._counted()]):
            raise MetricError(
                f"{self.setting}: no step of an episode had {self.key!r} in its info. {suggest(self.key, known)}"
            )
        if self.setting != "eval.metric" and self._reduce == "mean" and 0 < len(self.own) < steps:
            fault = f"only {len(self.own):,} of an episode's {steps:,} steps had {self.key!r} in their info"
            raise MetricError(f"{self.setting}: {fault}. Report it at every step, or set its reduce to sum or last.")
        return _REDUCTIONS[self._reduce](values)


class EpisodeLog:
    """`series` has the metric under "", if that is an info value, and each constraint under its `limit_key`."""

    def __init__(self, settings: EvalSpec, statistics: EpisodeStatistics) -> None:
        self.series = {
            limit_key(key): InfoSeries(f"eval.constraints.{key}", key, own.reduce)
            for key, own in settings.constraints.items()
        }
        if settings.info_metric:
            self.series[""] = InfoSeries("eval.metric", settings.info_metric, settings.reduce)
        self._statistics, self._checksum = statistics, 0.0
        self._start = self._generators = ""

    def start(self, env: gym.Env, observation: Any) -> None:
        self._start, self._generators = _digest(observation), _generators(env)

    def add_own_step(self, score_so_far: float, info: Mapping[str, Any]) -> None:
        self._checksum += score_so_far  # so that the order of the rewards counts
        for each in self.series.values():
            each.add(each.own, info, self._statistics.length)

    def add_wrapped_step(self, info: Mapping[str, Any]) -> None:
        for each in self.series.values():
            if not each.own:
                each.add(each.wrapped, info, self._statistics.length)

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
