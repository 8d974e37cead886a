"""Plays the env, and compares the actions of an exported file with those that the agent sends to the env."""

import copy
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from pipeline.agent.agent import Agent
from pipeline.envs.masks import masks_for
from pipeline.envs.multi_agent.adapter import ACTS_NEXT, TERMINATED, TRUNCATED
from pipeline.envs.wrappers.wrapper_state import layers
from pipeline.errors import RunError
from pipeline.exchange.export.wrappers import Absorbed

_STEPS, _SECONDS = 200, 10.0
_TOLERANCE = 1e-3  # of the largest value that each number in an action has had
_TIES = 0.01  # the share of steps in which rounding may tip a close choice


class Runner(Protocol):
    """Runs an exported file for one episode, as its receiver would."""

    def __call__(self, observation: Any, masks: Any) -> Any: ...


class EnvFailed(Exception):
    """The env raised during verification. The env's own error is this one's cause."""


class Verified(NamedTuple):
    steps: int
    differing: int


class _Recorder(gym.Wrapper):
    """A wrapper that keeps the latest observation and action that passed through it."""

    def reset(self, **options: Any) -> Any:
        answer = self.env.reset(**options)
        self.observation = copy.deepcopy(answer[0])
        return answer

    def step(self, action: Any) -> Any:
        self.action, answer = copy.deepcopy(action), self.env.step(action)
        self.observation = copy.deepcopy(answer[0])
        return answer


def _recorder_on(inner: gym.Env, outermost: _Recorder) -> _Recorder:
    holder = next(layer for layer in layers(outermost) if layer.env is inner)
    if not isinstance(holder, _Recorder):
        holder.env = _Recorder(inner)
    return holder if isinstance(holder, _Recorder) else holder.env


def verify(agent: Agent, env: gym.Env, absorbed: Absorbed, runners: Mapping[str, Callable[[], Runner]]) -> Verified:
    """Plays the env, and compares the exported files' actions with the agent's.

    `runners` makes a runner for each policy. A file is given observations from beneath the wrappers that it contains.
    """
    env, deadline, pairs = _Recorder(env), time.monotonic() + _SECONDS, list[tuple[Any, Any]]()
    seen, sent = (_recorder_on(inner, env) for inner in (absorbed.observed, absorbed.acted))
    is_over, running = True, dict[Any, Runner]()
    for step in range(_STEPS):
        if is_over:
            (observation, info), running = _called(env.reset, seed=step), {}
            agent.reset()
        ours, theirs = {}, {}
        for each in _acting(agent, env, info, running):
            masks = np.broadcast_to(masks_for(env, each), agent.mask_size(each)) if agent.mask_size(each) else None
            own, raw = (values if each is None else values[each] for values in (observation, seen.observation))
            running[each] = running.get(each) or runners[agent.mapping[each]]()
            ours[each], theirs[each] = agent.act(own, each, action_masks=masks), running[each](raw, masks)
        observation, _, terminated, truncated, info = _called(env.step, ours if agent.is_multi_agent else ours[None])
        pairs += [(sent.action if each is None else ours[each], action) for each, action in theirs.items()]
        is_over = terminated or truncated
        if time.monotonic() > deadline:
            break
    agent.reset()
    return _compared(pairs)


def _called(method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return method(*arguments, **options)
    except Exception as error:
        raise EnvFailed from error


def _acting(agent: Agent, env: Any, info: Any, running: dict[Any, Runner]) -> list[Any]:
    """Returns the agents that act next, and clears the memory of those that have left."""
    if not agent.is_multi_agent:
        return [None]
    turns = env.unwrapped.turn_by_agent(info)
    for each in (each for each, turn in turns.items() if turn[TERMINATED] or turn[TRUNCATED]):
        agent.reset(each)
        running.pop(each, None)
    return [each for each, turn in turns.items() if turn[ACTS_NEXT]]


def _compared(pairs: list[tuple[Any, Any]]) -> Verified:
    flat = [(_numbers(ours), _numbers(theirs)) for ours, theirs in pairs]
    largest = {size: np.abs([a for a, _ in flat if a.size == size]).max(0) for size in {a.size for a, _ in flat}}
    tolerances = {size: np.minimum(_TOLERANCE * each + 1e-5, 0.5) for size, each in largest.items()}
    wrong = [
        (a, b) for a, b in flat if a.shape != b.shape or not (abs(a - b) <= tolerances[a.size] + 1e-5 * abs(a)).all()
    ]
    if len(wrong) > _TIES * len(flat):
        fault = f"in {len(wrong)} of {len(flat)} steps, first with {wrong[0][1]} for {wrong[0][0]}"
        raise RunError(
            f"nothing was exported, since the file acts differently from the agent {fault}. Try the other format."
        )
    return Verified(len(flat), len(wrong))


def _numbers(action: Any) -> np.ndarray:
    if isinstance(action, Mapping | tuple | list):
        return np.concatenate([_numbers(part) for part in (action.values() if isinstance(action, Mapping) else action)])
    return np.ravel(action).astype(float)
