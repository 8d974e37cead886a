"""Adapts turn-based and Tuple envs to the dict style, in which an agent acts when it is given an observation."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from pipeline.errors import RunError

ALL = "__all__"  # in a dict-style env's flags: the episode is over


class Forwarding:
    """A wrapper that looks up on `inner` any attribute that it lacks."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        if name == "inner" or name.startswith("_"):  # as while it is being unpickled
            raise AttributeError(name)
        return getattr(self.inner, name)

    @property
    def unwrapped(self) -> Any:
        return getattr(self.inner, "unwrapped", self.inner)


def reset_arguments(env: Any) -> set[str]:
    """Returns which of `seed` and `options` the env's `reset` takes."""
    takes = inspect.signature(env.reset).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in takes.values())
    return {name for name in ("seed", "options") if takes_any or name in takes}


def _take_turn(env: Any, action: Any) -> None:
    """Steps an AEC env. Rewards are read from its `rewards`, so one that shows only in `last()` is an error."""
    bare = getattr(env, "unwrapped", env)
    before, was_paying = dict(getattr(bare, "_cumulative_rewards", ())), any(getattr(bare, "rewards", {}).values())
    env.step(action)
    for agent, total in getattr(bare, "_cumulative_rewards", {}).items():
        if total and total != before.get(agent) and not (was_paying or any(env.rewards.values())):
            raise RunError(
                f"last() would give {agent!r} a reward of {total}, but self.rewards held only zeros after step(). "
                "Leave each step's rewards in self.rewards, and call self._clear_rewards() at the start of step()."
            )


class _CheckedTurns(Forwarding):
    """An AEC env beneath PettingZoo's conversion to the parallel API, which also reads only its `rewards`."""

    def step(self, action: Any) -> None:
        _take_turn(self.inner, action)


class TurnBased(Forwarding):
    """Adapts PettingZoo's AEC API. The extra steps that retire an agent are taken here, and are not counted."""

    def __init__(self, inner: Any) -> None:
        super().__init__(inner)
        self._takes = reset_arguments(inner)

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        given = {"seed": seed, "options": options}
        self.inner.reset(**{name: given[name] for name in self._takes})
        self._ended: set[Any] = set()
        agent = self.inner.agent_selection
        return {agent: self.inner.observe(agent)}, dict(self.inner.infos)

    def step(self, actions: Mapping[Any, Any]) -> Any:
        env, (action,) = self.inner, actions.values()
        _take_turn(env, action)
        rewards, infos = dict(env.rewards), dict(env.infos)
        terminations, truncations = env.terminations, env.truncations
        ended = [agent for agent in env.agents if terminations[agent] or truncations[agent]]
        ends = {agent: bool(terminations[agent]) for agent in ended if agent not in self._ended}
        cuts = {agent: not is_terminal for agent, is_terminal in ends.items()}
        observations = {agent: env.observe(agent) for agent in ends if cuts[agent]}
        self._ended = set(ended)
        is_over = len(ended) == len(env.agents)
        while not is_over and (agent := env.agent_selection) in ended:
            env.step(None)
            if agent in env.agents:
                fix = "Call self._was_dead_step(action)."
                raise RunError(f"{agent!r} has ended, and step(None) did not remove it. {fix}")
        if not is_over:
            observations[agent] = env.observe(agent)
        return observations, rewards, ends | {ALL: is_over}, cuts, infos


class TupleAgents(Forwarding):
    """A Gymnasium env with a part of its Tuple spaces, and a reward, for each agent. The ids count from zero."""

    def __init__(self, inner: Any) -> None:
        super().__init__(inner)
        self.possible_agents = self.agents = list(range(len(inner.action_space.spaces)))

    def observation_space(self, agent: int) -> Any:
        return self.inner.observation_space[agent]

    def action_space(self, agent: int) -> Any:
        return self.inner.action_space[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observations, info = self.inner.reset(seed=seed, options=options)
        return dict(enumerate(observations)), self._infos(info)

    def step(self, actions: Mapping[int, Any]) -> Any:
        """Steps all agents. One that has ended repeats its last action, since the env needs an action for each."""
        self._actions: dict[int, Any] = vars(self).get("_actions", {}) | dict(actions)
        observations, rewards, *flags, info = self.inner.step(tuple(self._actions[each] for each in self.agents))
        ends, cuts = (dict(enumerate(np.broadcast_to(each, len(self.agents)).tolist())) for each in flags)
        is_over = all(ends[agent] or cuts[agent] for agent in self.agents)
        return dict(enumerate(observations)), dict(enumerate(rewards)), ends | {ALL: is_over}, cuts, self._infos(info)

    def _infos(self, info: Mapping[str, Any]) -> dict[int, Any]:
        masks = info.get("action_mask")
        return {agent: {**info, **({} if masks is None else {"action_mask": masks[agent]})} for agent in self.agents}


def as_known_api(env: Any) -> Any:
    """Returns an env with several agents as a parallel or a dict-style env. Any other env is returned unchanged."""
    if all(hasattr(type(env), name) for name in ("agent_iter", "observe", "last")):
        from pettingzoo.utils import aec_to_parallel

        if not getattr(env, "metadata", {}).get("is_parallelizable"):
            return TurnBased(env)
        if getattr(parallel := aec_to_parallel(env), "aec_env", None) is env:
            parallel.aec_env = _CheckedTurns(env)
        return parallel
    return TupleAgents(env) if _pays_each_part(env) else env


def _pays_each_part(env: Any) -> bool:
    """Returns whether a Tuple env gives a reward for each part. It takes a step only if the env counts its agents."""
    spaces = [getattr(env, f"{kind}_space", None) for kind in ("observation", "action")]
    if not all(type(space).__name__ == "Tuple" for space in spaces):
        return False
    with suppress(Exception):
        bare, count = env.unwrapped, len(env.action_space.spaces)
        if count == len(env.observation_space.spaces) == (getattr(bare, "n_agents", None) or len(bare.players)):
            (actions := copy.deepcopy(env.action_space)).seed(0)
            env.reset(seed=0)  # seeded, since where the agents stand now may affect the next episode
            rewards, bare.np_random = env.step(actions.sample())[1], None
            return isinstance(rewards, Sequence | np.ndarray) and len(rewards) == count
    return False
