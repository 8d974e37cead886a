"""Makes a player of a user's rule, which is a function from an observation to an action, or a class with `act`."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from pipeline.envs.masks import action_masks
from pipeline.envs.wrappers.episode_statistics import find_statistics
from pipeline.errors import InputError, RunError, describe
from pipeline.evaluation.players import Player
from pipeline.evaluation.score_cache import BLOCK
from pipeline.usercode import UserCode

# From the env and, if it has several agents, the id of the one that the rule plays.
_EXTRAS: dict[str, Callable[[Any, Any], Any]] = {
    "env": lambda env, agent: env.unwrapped if agent is None else env.unwrapped.unshaped.unwrapped,
    "info": lambda env, agent: (
        find_statistics(env).latest_info if agent is None else env.unwrapped.latest_infos.get(agent, {})
    ),
    "action_masks": lambda env, agent: action_masks(env) if agent is None else env.unwrapped.masks_of(agent),
}


class RulePlayer(Player):
    """A rule plays one episode at a time. A class gets a new instance for each, which is then `reset` if it can be."""

    def __init__(self, reference: str, agent: Any = None, code: UserCode | None = None) -> None:
        self._reference, self._rule, self._agent = reference, (code or UserCode()).load(reference), agent
        if not callable(getattr(self._rule, "act", None if isinstance(self._rule, type) else self._rule)):
            raise InputError(f"{reference} is no rule. Write a function of the observation, or a class with act.")
        self._act: Callable[[Any, gym.Env], Any] | None = None

    def reset(self, number: int | None = None) -> None:
        self._act = None

    def observe(self, number: int, observation: Any, env: gym.Env) -> None:
        try:
            self._act = self._act or self._started(env)
            self.chosen = {number % BLOCK: self._act(deepcopy(observation), env)}
        except Exception as error:
            raise RunError(f"the rule {self._reference} raised {describe(error)}") from error
        if self._agent is not None:
            self._require_legal(self.chosen[number % BLOCK], env.unwrapped)

    def _require_legal(self, move: Any, game: Any) -> None:
        """Many games would end in a loss for it, which would pass for the agent's skill."""
        space, masks = game.action_space[self._agent], game.masks_of(self._agent)
        if not isinstance(space, gym.spaces.Discrete | gym.spaces.MultiDiscrete):
            return
        if np.asarray(move)[()] in space:
            firsts = np.cumsum([0, *np.ravel(getattr(space, "nvec", 0))[:-1]])
            if masks is None or masks[firsts + np.ravel(move - space.start)].all():
                return
        fault = f"the rule {self._reference} played the illegal move {move!r:.80} as {self._agent!r}"
        if masks is None:
            raise RunError(f"{fault}. It must be in {space}.")
        raise RunError(f"{fault}. Give it action_masks, which were {masks.tolist()!r:.200}.")

    def _started(self, env: gym.Env) -> Callable[[Any, gym.Env], Any]:
        rule = self._rule(**self._extras_for(self._rule)(env)) if isinstance(self._rule, type) else self._rule
        if callable(reset := getattr(rule, "reset", None)):
            reset(**self._extras_for(reset)(env))
        act = getattr(rule, "act", rule)
        extras = self._extras_for(act, skipped=1)
        return lambda observation, env: act(observation, **extras(env))

    def _extras_for(self, function: Callable[..., Any], skipped: int = 0) -> Callable[[gym.Env], dict[str, Any]]:
        extras = _EXTRAS | ({} if self._agent is None else {"agent": lambda _, agent: agent})
        names = [name for name in list(inspect.signature(function).parameters)[skipped:] if name in extras]
        return lambda env: {name: extras[name](env, self._agent) for name in names}
