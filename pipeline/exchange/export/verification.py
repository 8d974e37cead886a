"""Plays the env, and compares the actions of an exported file with those that the agent sends to the env."""

import copy
import time
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from pipeline.agent.agent import Agent
from pipeline.agent.policy import PolicyRunner
from pipeline.envs.masks import masks_for
from pipeline.envs.multi_agent.adapter import ACTS_NEXT, TERMINATED, TRUNCATED
from pipeline.envs.wrappers.wrapper_state import layers
from pipeline.errors import RunError
from pipeline.exchange.export.subject import Subject

_STEPS, _SECONDS = 200, 10.0
_TOLERANCE = 1e-3  # of the largest value that each number in an action has had
_TIES = 0.01  # the share of steps in which rounding may tip a close choice


class Runner(Protocol):
    """Runs an exported file for one episode, as its receiver would."""

    def __call__(self, observation: Any, masks: Any) -> Any: ...


class EnvFailed(Exception):
    """The env raised during verification. The env's own error is this one's cause."""


class Step(NamedTuple):
    """A test vector: what a file is given, and the action that the agent took."""

    observation: np.ndarray
    masks: np.ndarray | None
    action: np.ndarray


class Verified(NamedTuple):
    steps: int
    differing: int
    episodes: dict[str, list[list[Step]]]  # by policy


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


def verify(env: gym.Env, subjects: Mapping[str, Subject], runner: Callable[[Subject], Runner] | None) -> Verified:
    """Plays the env, and compares the exported files' actions with the agent's. With no runner, it only keeps steps.

    `subjects` has one for each policy. A file is given observations from beneath the wrappers that it contains.
    """
    agent, absorbed = next((each.agent, each.absorbed) for each in subjects.values())
    env, deadline, pairs = _Recorder(env), time.monotonic() + _SECONDS, list[tuple[Step, np.ndarray]]()
    seen, sent = (_recorder_on(inner, env) for inner in (absorbed.observed, absorbed.acted))
    is_over, running, episodes = True, dict[Any, Any](), {name: list[list[Step]]() for name in subjects}
    for step in range(_STEPS):
        if is_over:
            (observation, info), running = _called(env.reset, seed=step), {}
            agent.reset()
        ours, theirs, given = {}, {}, {}
        for each in _acting(agent, env, info, running):
            masks = np.array(np.broadcast_to(masks_for(env, each), size)) if (size := agent.mask_size(each)) else None
            own, raw = (values if each is None else values[each] for values in (observation, seen.observation))
            subject = subjects[agent.mapping[each]]
            if each not in running:
                episodes[agent.mapping[each]].append(kept := list[Step]())
                running[each] = runner(subject) if runner else lambda *_: (), kept
            ours[each], theirs[each] = agent.act(own, each, action_masks=masks), running[each][0](raw, masks)
            given[each] = subject.row_of(raw), masks
        observation, _, terminated, truncated, info = _called(env.step, ours if agent.is_multi_agent else ours[None])
        for each, action in theirs.items():
            running[each][1].append(taken := Step(*given[each], _numbers(sent.action if each is None else ours[each])))
            pairs.append((taken, _numbers(action) if runner else taken.action))
        is_over = terminated or truncated
        if time.monotonic() > deadline:
            break
    agent.reset()
    ties = set(map(id, _differing(pairs)))  # a test vector ends before one, so that the files pass their own test
    agreeing = {n: [list(takewhile(lambda s: id(s) not in ties, each)) for each in own] for n, own in episodes.items()}
    return Verified(len(pairs), len(ties), agreeing)


def drawn_steps(subject: Subject) -> list[list[Step]]:
    """Returns test vectors from observations that are drawn at random, for when the env cannot be played."""
    runner, masks = PolicyRunner(subject.policy, 1), np.ones(subject.mask_size, bool) if subject.mask_size else None
    (space := copy.deepcopy(subject.absorbed.observation_space(subject.policy))).seed(0)
    steps = []
    for observation in (space.sample() for _ in range(_STEPS // 10)):
        runner.observe(0, observation)
        steps.append(Step(subject.row_of(observation), masks, _numbers(runner.act(deterministic=True)[0])))
    return [steps]


def _called(method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    try:
        return method(*arguments, **options)
    except Exception as error:
        raise EnvFailed from error


def _acting(agent: Agent, env: Any, info: Any, running: dict[Any, Any]) -> list[Any]:
    """Returns the agents that act next, and clears the memory of those that have left."""
    if not agent.is_multi_agent:
        return [None]
    turns = env.unwrapped.turn_by_agent(info)
    for each in (each for each, turn in turns.items() if turn[TERMINATED] or turn[TRUNCATED]):
        agent.reset(each)
        running.pop(each, None)
    return [each for each, turn in turns.items() if turn[ACTS_NEXT]]


def _differing(pairs: list[tuple[Step, np.ndarray]]) -> list[Step]:
    """Returns the steps in which the file's action is not the agent's, or raises if they are too many for ties."""
    ours = [step.action for step, _ in pairs]
    largest = {size: np.abs([a for a in ours if a.size == size]).max(0) for size in {a.size for a in ours}}
    tolerances = {size: np.minimum(_TOLERANCE * each + 1e-5, 0.5) for size, each in largest.items()}

    def agree(a: np.ndarray, b: np.ndarray) -> bool:
        return a.shape == b.shape and bool((abs(a - b) <= tolerances[a.size] + 1e-5 * abs(a)).all())

    wrong = [(step, theirs) for step, theirs in pairs if not agree(step.action, theirs)]
    if len(wrong) > _TIES * len(pairs):
        fault = f"in {len(wrong)} of {len(pairs)} steps, first with {wrong[0][1]} for {wrong[0][0].action}"
        raise RunError(
            f"nothing was exported, since the file acts differently from the agent {fault}. Try another format."
        )
    return [step for step, _ in wrong]


def _numbers(action: Any) -> np.ndarray:
    if isinstance(action, Mapping | tuple | list):
        return np.concatenate([_numbers(part) for part in (action.values() if isinstance(action, Mapping) else action)])
    return np.ravel(action).astype(float)
