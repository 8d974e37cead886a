"""What wrappers learn from the observations that they see. It belongs to the agent, and is frozen outside training."""

import re
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import wrappers

from pipeline.envs.ids import is_from_known_library
from pipeline.envs.spaces import is_image
from pipeline.envs.wrappers.episode_statistics import EpisodeStatistics
from pipeline.fields import Calls
from pipeline.spec import calls
from pipeline.usercode import split

# The keys have the wrapper's name and the attribute's path, as in NormalizeObservation#0/obs_rms/mean.
State = dict[str, np.ndarray]

_STATISTIC = re.compile(r"mean|var|std|m2|rms|count|sum|^_?n$")
_WRAPPER_FIELDS = vars(gym.Wrapper(gym.Env())).keys()
_REWARD_ONLY = (gym.RewardWrapper, wrappers.NormalizeReward)
_KEEP_OBSERVATIONS = (*_REWARD_ONLY, gym.ActionWrapper, wrappers.TimeLimit, wrappers.RecordEpisodeStatistics)


class LastNormalizer(NamedTuple):
    """A `NormalizeObservation` at `index` in `env.wrappers`, after which no wrapper changes the observation."""

    index: int  # type: ignore[assignment]
    input_space: gym.Space
    epsilon: float
    prefix: str
    moments: State


class Learned(NamedTuple):
    state: State
    last_normalizer: LastNormalizer | None = None


def layers(env: gym.Env) -> Iterator[Any]:
    """Yields the env's wrappers, from the outside in."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def _named(env: gym.Env) -> dict[str, Any]:
    """Returns the user's wrappers by name, innermost first. A name stays the same when other wrappers come or go."""
    named, uses, is_scored = {}, Counter[str](), False
    for layer in reversed(list(layers(env))):
        is_scored |= isinstance(layer, EpisodeStatistics)
        if not (is_ours(layer) or (is_scored and isinstance(layer, _REWARD_ONLY))):  # no score depends on those
            named[f"{(kind := type(layer).__name__)}#{uses[kind]}"] = layer
            uses[kind] += 1
    return named


def is_ours(layer: Any) -> bool:
    """Whether the wrapper is from `pipeline.envs`, which has another name in a registered model's copy."""
    return type(layer).__module__.startswith(__name__.rsplit(".", 2)[0])


def learnable_state(env: gym.Env) -> State:
    return dict(leaf for name, layer in _named(env).items() for leaf in _leaves(name, _learnable(layer)))


def initial_state(env: gym.Env) -> dict[str, Any]:
    """Returns a new env's wrapper state. Restoring it clears whatever learning and library wrappers carry over."""
    known = {name: vars(layer) for name, layer in _named(env).items() if is_from_known_library(type(layer))}
    by_name = {name: _learnable(layer) for name, layer in _named(env).items()}
    learnable = ((f"{name}/{key}", value) for name, own in by_name.items() for key, value in own.items())
    blank = {path: copy(value) for path, value in learnable if value is None or (type(value) is dict and not value)}
    return dict(leaf for name, values in known.items() for leaf in _leaves(name, values)) | blank | learnable_state(env)


def _learnable(layer: Any) -> dict[str, Any]:
    """Returns the attributes that a wrapper may learn, which are mostly recognised by their names.

    A user's `ObservationWrapper` with no `reset` keeps nothing for one episode, so all its attributes count.
    """
    kind, values = type(layer), vars(layer)
    base = gym.ObservationWrapper
    only_changes_observations = issubclass(kind, base) and (kind.reset, kind.step) == (base.reset, base.step)
    if only_changes_observations and not is_from_known_library(kind):
        return {name: value for name, value in values.items() if name not in _WRAPPER_FIELDS}
    moments = {name: value for name, value in values.items() if _has_mean(value)}
    return moments | {name: value for name, value in values.items() if _has_mean(layer) and _STATISTIC.search(name)}


def _has_mean(value: Any) -> bool:
    names = getattr(value, "__dict__", ())
    return any(name.strip("_").endswith("mean") and name != "_update_running_mean" for name in names)


def _leaves(path: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the path and a copy of each number or array of numbers that `value` holds."""
    if isinstance(value, dict) or (_has_mean(value) and not isinstance(value, gym.Env | type)):
        for key, item in (value if isinstance(value, dict) else vars(value)).items():
            if isinstance(key, str) and "/" not in key and key != "_saved_kwargs":
                yield from _leaves(f"{path}/{key}", item)
    elif isinstance(value, int | float | np.generic | np.ndarray | list | deque):
        with suppress(ValueError, TypeError):  # a ragged list
            if (array := np.array(value, order="C")).dtype.kind in "biuf":
                yield path, array


def learned(env: gym.Env, as_built: State, configured: Calls) -> Learned:
    """Returns what the wrappers learned since `learnable_state` gave `as_built`. `configured` is `env.wrappers`."""
    now = learnable_state(env)
    last = _last_normalizer(env, now, configured)
    changed = {name: values for name, values in now.items() if not np.array_equal(values, as_built.get(name, None))}  # type: ignore[arg-type]
    return Learned({name: values for name, values in changed.items() if not (last and name in last.moments)}, last)


def _last_normalizer(env: gym.Env, state: State, configured: Calls) -> LastNormalizer | None:
    theirs = (layer for layer in layers(env) if not is_ours(layer))
    for index, layer in zip(reversed(range(len(configured))), theirs, strict=False):
        if [split(name)[1] for name, _ in calls(configured[index : index + 1])] != [type(layer).__name__]:
            break  # the entry may have made several wrappers
        if type(layer) is wrappers.NormalizeObservation:
            return _described(layer, index, env, state)
        if not isinstance(layer, _KEEP_OBSERVATIONS):
            break
    return None


def _described(layer: Any, index: int, env: gym.Env, state: State) -> LastNormalizer | None:
    space = layer.env.observation_space
    if not isinstance(space, gym.spaces.Box) or is_image(space) or not space.shape:
        return None
    prefix = next(f"{name}/obs_rms/" for name, each in _named(env).items() if each is layer)
    moments = {name: values for name, values in state.items() if name.startswith(prefix)}
    return LastNormalizer(index, space, layer.epsilon, prefix, moments)


def restore(env: gym.Env, state: Mapping[str, Any]) -> None:
    named = _named(env) if state else {}
    for path, array in state.items():
        name, *steps, last = path.split("/")
        if name not in named:  # as on another env than the agent's own
            continue
        holder = vars(named[name])
        for step in steps:
            holder[step] = child = {} if holder.get(step) is None else holder[step]
            holder = child if isinstance(child, dict) else vars(child)
        if not isinstance(array, np.ndarray):  # what a wrapper fills in when it first sees an observation
            holder[last] = copy(array)
        elif isinstance(current := holder.get(last), list | deque):
            current.clear()
            current.extend(array.copy() if array.ndim > 1 else array.tolist())
        elif isinstance(current, np.ndarray | np.generic) or array.ndim:
            holder[last] = array.copy()[()]
        else:
            holder[last] = array.item()


class FrozenStatistics(gym.Wrapper):
    """Keeps the statistics of the wrappers beneath it fixed at `state`.

    A wrapper with no switch for that is restored before each reset, as part of its state may belong to the episode.
    """

    def __init__(self, env: gym.Env, state: State) -> None:
        super().__init__(env)
        restore(env, state)
        switches = {name: layer for name, layer in _named(env).items() if hasattr(type(layer), "update_running_mean")}
        for name in switches.keys() & {path.partition("/")[0] for path in state}:
            switches[name].update_running_mean = False
        self._unswitched = {path: values for path, values in state.items() if path.partition("/")[0] not in switches}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        restore(self.env, self._unswitched)
        return self.env.reset(seed=seed, options=options)
