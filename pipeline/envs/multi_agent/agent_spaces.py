"""Tells whether an env has several agents, and finds their ids and spaces."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType
from typing import Any

import numpy as np
from gymnasium import spaces

from pipeline.envs.multi_agent.dict_style import ALL
from pipeline.envs.wrappers.gym_compatibility import converted
from pipeline.errors import InputError
from pipeline.spec import AgentId

AgentSpaces = dict[AgentId, tuple[spaces.Space, spaces.Space]]  # each agent's observation space and action space


def find_agent_spaces(env: Any) -> AgentSpaces | None:
    """Returns each agent's observation space and action space, or None for an env with one agent."""
    if callable(getattr(env, "observation_space", None)):  # PettingZoo's way
        if not (ids := _ids(getattr(env, "possible_agents", None))):
            raise InputError.of("env", "it has no possible_agents. List every agent's id there, in its __init__.")
    elif not (ids := _dict_style_ids(env)):
        return None
    return {agent: (_space(env, "observation", agent, ids), _space(env, "action", agent, ids)) for agent in ids}


def first_observations(result: Any) -> tuple[Any, Any]:
    """Splits what `reset` returned into observations and infos. The infos are empty for the old APIs."""
    is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | None)
    return (result[0], result[1] or {}) if is_pair else (result, {})


def _dict_style_ids(env: Any) -> list[AgentId]:
    """Returns a dict-style env's agent ids, or []. It resets the env, but only one that shows signs of agents."""
    has_signs = any(getattr(env, name, None) for name in ("possible_agents", "_agent_ids", "observation_spaces"))
    if not (has_signs or ALL in _constants(type(env))) or not hasattr(env, "reset"):
        return []
    observations, _ = first_observations(env.reset())
    parts, choices = (_parts(getattr(env, f"{kind}_space", None)) for kind in ("observation", "action"))
    if not isinstance(observations, Mapping):
        return []  # one agent, though it may control several inside the env
    if parts.keys() == observations.keys() and not choices and not _pays_by_agent(env, observations):
        return []
    listed = [getattr(env, name, None) for name in ("possible_agents", "_agent_ids", "action_spaces", "agents")]
    plausible = (ids for ids in (*listed, choices) if isinstance(ids, Iterable) and all(map(_is_id, ids)))
    return _ids(next((ids for ids in plausible if ids and set(observations) <= set(ids)), observations))


def _pays_by_agent(env: Any, ids: Iterable[AgentId]) -> bool:
    """Returns whether a step gives rewards by agent. Only that tells several agents from one Dict observation."""
    try:
        return isinstance(env.step({agent: copy.deepcopy(env.action_space).sample() for agent in ids})[1], Mapping)
    except Exception:
        return False


def _constants(kind: type) -> Iterator[Any]:
    """Yields the string literals in a class's methods."""
    pending = [getattr(member, "__code__", None) for ancestor in kind.__mro__ for member in vars(ancestor).values()]
    while pending:
        match pending.pop():
            case CodeType(co_consts=inner) | (tuple() as inner):
                pending += inner
            case str(text):
                yield text


def _is_id(value: Any) -> bool:
    return isinstance(value, str | int | np.integer) and not isinstance(value, bool)


def _ids(found: Any) -> list[AgentId]:
    ids = [] if found is None else sorted(found, key=repr) if isinstance(found, set | frozenset) else list(found)
    if odd := [each for each in ids if not _is_id(each)]:
        raise InputError.of("env", f"an agent has the id {odd[0]!r:.80}. Use text or whole numbers as ids.")
    return [str(each) if isinstance(each, str) else int(each) for each in ids]


def _parts(space: Any) -> Mapping[Any, Any]:
    parts = getattr(space, "spaces", space)
    return parts if isinstance(parts, Mapping) else {}


def _space(env: Any, kind: str, agent: AgentId, ids: list[AgentId]) -> spaces.Space:
    """Returns an agent's space, which the env gives by a method, in a dict by agent, or as one space for all."""
    space = getattr(env, f"{kind}_space", None)
    if callable(space):
        return converted(space(agent))
    for by_agent in (_parts(getattr(env, f"{kind}_spaces", None)), _parts(space)):
        if by_agent.keys() >= set(ids):
            return converted(by_agent[agent])
    if space is None:
        raise InputError.of("env", f"agent {agent!r} has no {kind} space. Set self.{kind}_spaces, a dict by agent id.")
    return converted(space)
