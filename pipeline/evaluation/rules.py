"""A user's rule as a player: a function from an observation to an action, or a class with `act`."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gymnasium as gym

from pipeline.envs.episode_statistics import find_statistics
from pipeline.envs.masks import action_masks
from pipeline.errors import InputError, RunError, describe
from pipeline.evaluation.score_cache import BLOCK
from pipeline.usercode import UserCode

_EXTRAS: dict[str, Callable[[gym.Env], Any]] = {
    "env": lambda env: env.unwrapped,
    "info": lambda env: find_statistics(env).latest_info,
    "action_masks": action_masks,
}


class RulePlayer:
    """It plays one episode at a time. A class gets a new instance for each, which is then `reset` if it can be."""

    def __init__(self, reference: str) -> None:
        self._reference, self._rule = reference, UserCode().load(reference)
        if not callable(getattr(self._rule, "act", None if isinstance(self._rule, type) else self._rule)):
            raise InputError(f"{reference} is no rule. Write a function of the observation, or a class with act.")
        self._act: Callable[[Any, gym.Env], Any] | None = None
        self._next: dict[int, Any] = {}

    def reset(self, number: int | None = None) -> None:
        self._act = None

    def observe(self, number: int, observation: Any, env: gym.Env) -> None:
        try:
            self._act = self._act or self._started(env)
            self._next = {number % BLOCK: self._act(deepcopy(observation), env)}
        except Exception as error:
            raise RunError(f"the rule {self._reference} raised {describe(error)}") from error

    def act(self, observed: Any = ...) -> dict[int, Any]:
        return self._next

    def _started(self, env: gym.Env) -> Callable[[Any, gym.Env], Any]:
        rule = self._rule(**_extras_for(self._rule)(env)) if isinstance(self._rule, type) else self._rule
        if callable(reset := getattr(rule, "reset", None)):
            reset(**_extras_for(reset)(env))
        act = getattr(rule, "act", rule)
        extras = _extras_for(act, skipped=1)
        return lambda observation, env: act(observation, **extras(env))


def _extras_for(function: Callable[..., Any], skipped: int = 0) -> Callable[[gym.Env], dict[str, Any]]:
    names = [name for name in list(inspect.signature(function).parameters)[skipped:] if name in _EXTRAS]
    return lambda env: {name: _EXTRAS[name](env) for name in names}
