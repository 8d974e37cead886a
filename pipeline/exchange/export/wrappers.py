"""Gymnasium's standard observation and action wrappers in torch, so that an exported graph can hold them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces, wrappers

from pipeline.agent.policy import Policy
from pipeline.envs.wrappers.episode_statistics import find_statistics
from pipeline.envs.wrappers.wrapper_state import is_ours, layers
from pipeline.fields import Calls
from pipeline.spec import calls
from pipeline.usercode import split

# From a batch in the shape of the wrapper's inner space, and the graph's state, to one in the shape of its own.
Step = Callable[[Any, dict[str, torch.Tensor]], Any]
STEPS = "episode_steps"  # the state that tells an episode's first observation
_NO_EFFECT = (
    *(wrappers.NormalizeReward, wrappers.TimeLimit, wrappers.RecordEpisodeStatistics),
    *(wrappers.OrderEnforcing, wrappers.PassiveEnvChecker),
)


@dataclass
class Absorbed:
    """The wrappers inside a graph, each list in the order that its values pass them.

    `observed` and `acted` are the envs beneath them, whose observations and actions the graph has.
    """

    observed: Any = None
    acted: Any = None
    observation_steps: list[Step] = field(default_factory=list)
    action_steps: list[Step] = field(default_factory=list)
    state: dict[str, np.ndarray] = field(default_factory=dict)  # of one env, at the start of an episode
    names: list[str] = field(default_factory=list)
    remaining: Calls = ()  # for the receiver to apply, innermost first

    def observation_space(self, policy: Policy) -> Any:
        return self.observed.observation_space if self.observation_steps else policy.observations.own_space

    def action_space(self, policy: Policy) -> Any:
        return self.acted.action_space if self.action_steps else policy.actions.own_space


def absorb(env: gym.Env, configured: Calls) -> Absorbed:
    """Takes wrappers into the graph from the outside in, until one is in the way. `configured` is `env.wrappers`."""
    found, takes_observations, takes_actions = Absorbed(env, env), True, True
    entries = [{reference: kwargs} for reference, kwargs in calls(configured)]
    for layer in (layer for layer in layers(env) if not is_ours(layer)):
        name = type(layer).__name__
        if not entries or [split(each)[1] for each in entries[-1]] != [name]:
            break  # the entry may have made several wrappers
        entry, is_standard = entries.pop(), type(layer) is getattr(wrappers, name, None)
        if takes_observations and is_standard and (step := _observation_step(layer, found.state)):
            found.observed, found.names = layer.env, [name, *found.names]
            found.observation_steps.insert(0, step)
        elif takes_actions and is_standard and (step := _action_step(layer)):
            found.acted, found.names = layer.env, [name, *found.names]
            found.action_steps.append(step)
        elif not _has_no_effect(layer):
            found.remaining = (entry, *found.remaining)
            takes_observations &= _only_changes(layer, gym.ActionWrapper)
            takes_actions &= _only_changes(layer, gym.ObservationWrapper)
    found.remaining = (*entries, *found.remaining)
    return found


def built_in(env: gym.Env) -> list[str]:
    """Returns the names of the wrappers that `env.id` itself comes with and that change what the agent sees or does."""
    own = [layer for layer in layers(find_statistics(env)) if not (is_ours(layer) or _has_no_effect(layer))]
    return [type(layer).__name__ for layer in reversed(own)]


def _has_no_effect(layer: Any) -> bool:
    return type(layer) in _NO_EFFECT or _only_changes(layer, gym.RewardWrapper)


def _only_changes(layer: Any, kind: Any) -> bool:
    return isinstance(layer, kind) and (type(layer).step, type(layer).reset) == (kind.step, kind.reset)


def _observation_step(layer: Any, state: dict[str, np.ndarray]) -> Step | None:
    inner, own = layer.env.observation_space, layer.observation_space
    if isinstance(layer, wrappers.FlattenObservation):
        return lambda batch, _: _cast(torch.cat(list(_flattened(batch, inner)), 1), own)
    if isinstance(layer, wrappers.FilterObservation) and isinstance(inner, spaces.Dict):
        return lambda batch, _: batch
    if not (isinstance(inner, spaces.Box) and isinstance(own, spaces.Box)):
        return None
    match layer:
        case wrappers.DtypeObservation():
            return lambda batch, _: _cast(batch, own)
        case wrappers.RescaleObservation():
            return _affine(layer.observation, inner, own)
        case wrappers.NormalizeObservation() if not layer.update_running_mean:
            return _affine(layer.observation, inner, own)
        case wrappers.GrayscaleObservation():
            weights = torch.tensor([0.2125, 0.7154, 0.0721], dtype=torch.float64)
            return lambda batch, _: _cast((batch.double() * weights).sum(-1), own)
        case wrappers.TimeAwareObservation():
            state[STEPS], unit = np.zeros((), np.int64), layer.max_timesteps if layer.normalize_time else 1
            return lambda batch, now: _cast(
                torch.cat([batch.flatten(1).double(), now[STEPS][:, None].double() / unit], 1), own
            )
        case wrappers.FrameStackObservation():
            return _frame_stack(layer, state)
    return None


def _action_step(layer: Any) -> Step | None:
    inner, own = layer.env.action_space, layer.action_space
    if isinstance(layer, wrappers.RescaleAction):
        return _affine(layer.action, own, inner)
    if type(layer).__name__ == "DiscretizeAction" and isinstance(own, spaces.Discrete):
        table = torch.tensor(np.array([layer.action(each) for each in range(own.n)]))
        return lambda batch, _: _cast(table[batch], inner)
    return None


def _affine(function: Callable[[np.ndarray], np.ndarray], before: spaces.Box, after: spaces.Box) -> Step:
    """Recovers a wrapper's affine function from two points, which are so far apart that rounding does not matter."""
    far = 2.0**40
    offset, end = (np.array(function(np.full(before.shape, each)), float) for each in (0.0, far))
    scale, shift = torch.tensor((end - offset) / far), torch.tensor(offset)
    return lambda batch, _: _cast(batch.double() * scale + shift, after)


def _frame_stack(layer: Any, state: dict[str, np.ndarray]) -> Step:
    own, name = layer.observation_space, f"stacked_{len(state)}"
    state |= {STEPS: np.zeros((), np.int64), name: np.zeros(own.shape, own.dtype)}
    fixed = None if layer.padding_type == "reset" else torch.tensor(np.array(layer.padding_value, own.dtype))

    def step(batch: torch.Tensor, now: dict[str, torch.Tensor]) -> torch.Tensor:
        is_first = (now[STEPS] == 0).reshape(-1, *[1] * len(own.shape))
        earlier = torch.where(is_first, batch[:, None] if fixed is None else fixed, now[name])
        now[name] = torch.cat([earlier[:, 1:], batch[:, None]], 1)
        return now[name]

    return step


def _flattened(batch: Any, space: Any) -> Iterator[torch.Tensor]:
    """Yields the batch's flattened parts, laid out as `gymnasium.spaces.flatten` lays them out."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _flattened(batch[key], part)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
        picks = (batch - torch.tensor(space.start)).reshape(-1, len(sizes))
        yield from ((picks[:, column, None] == torch.arange(size)).double() for column, size in enumerate(sizes))
    else:
        yield batch.reshape(-1, int(np.prod(space.shape))).double()


def _cast(batch: torch.Tensor, space: Any) -> torch.Tensor:
    return batch.reshape(-1, *space.shape).to(torch.from_numpy(np.zeros((), space.dtype)).dtype)
