"""Tries an env with random actions before a launch, and says what is wrong with it."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from pipeline import stats, store
from pipeline.agent.space_codec import decode_space, encode_space
from pipeline.checks.result import CheckResult
from pipeline.envs.episode_statistics import find_statistics
from pipeline.envs.make import EnvFactory
from pipeline.envs.masks import action_masks, sample_legal
from pipeline.envs.multi_agent import REWARD, TURN
from pipeline.envs.spaces import JointSpace, ObservationAdapter, Part
from pipeline.errors import InputError, Problem, RunError, describe
from pipeline.evaluation.envs import DEFAULT_CAP
from pipeline.spec import REWARDS_CANCEL, TEAM, JobSpec
from pipeline.usercode import UserCode

MOST_STEPS = 1000
_STEPS_TO_COMPARE = 200
_SECONDS = 0.5  # for each of four rollouts


@dataclass
class _Rollout:
    """`trace` has a hash of what the env answered to each call."""

    trace: list[str] = field(default_factory=list)
    episodes: int = 0
    is_limited: bool = False
    warnings: dict[str, str] = field(default_factory=dict)
    rewards: list[list[Any]] = field(default_factory=lambda: [[]])  # by episode, step and agent, if there are several


def probe_env(spec: JobSpec, kept: Path | None = None) -> CheckResult:
    """An env that raises is no `InputError`: whether that stops a launch depends on the other envs."""
    factory, name = EnvFactory(spec.env, UserCode(spec.sources, kept)), spec.env.id
    try:
        with closing(factory(1)) as env:
            first = _roll_out(env, seed=1, steps=MOST_STEPS - _STEPS_TO_COMPARE)
            steps = min(len(first.trace) - 1, _STEPS_TO_COMPARE)
            reused = _roll_out(env, 1, steps).trace
        with closing(factory(1)) as same_seed, closing(factory(2)) as other_seed:
            again, other = _roll_out(same_seed, 1, steps).trace, _roll_out(other_seed, 2, steps).trace
    except InputError as error:
        return CheckResult(spec, [Problem("env", f"{name}: {problem}") for problem in error.problems])
    warnings = [*first.warnings.values(), *_seeding(first.trace, again, other, () if spec.env.wrappers else reused)]
    if not first.episodes and not first.is_limited:
        warnings.append(
            f"no episode ended in {len(first.trace) - 1:,} random steps, and it has no time limit. Evaluation "
            f"will stop each at {spec.eval.max_episode_steps or DEFAULT_CAP:,} steps. Set env.max_episode_steps."
        )
    steps_taken, returns = list(chain(*first.rewards)), [np.sum(episode, axis=0) for episode in first.rewards[:-1]]
    if steps_taken and spec.eval.score == TEAM and (stats.sum_to_zero(steps_taken) or stats.cancel(returns)):
        warnings.append(REWARDS_CANCEL)
    return CheckResult(spec, warnings=[f"{name}: {warning}" for warning in warnings])


def _seeding(first: list[str], again: list[str], other: list[str], reused: Sequence[str]) -> Iterator[str]:
    def alike(trace: Sequence[str]) -> bool:
        return all(ours == theirs for ours, theirs in zip(first, trace, strict=False))

    if not alike(again):
        yield (
            "it ignores its seed: the same seed and actions gave different episodes, so results will not repeat. "
            "Call super().reset(seed=seed) in reset(), and draw only from self.np_random."
        )
    elif not alike(reused):
        yield (
            "it keeps state across reset(): a used instance played the same seed differently. Evaluation builds "
            "a new instance for each episode, if that takes under a second. Let the seed alone pick the episode."
        )
    elif alike(other) and len(other) > 1:
        yield (
            "different seeds gave identical episodes. Parallel envs will differ only by the actions taken, and "
            "every evaluation episode will be the same. If it should be random, remove any fixed seed, call "
            "super().reset(seed=seed), and draw from self.np_random."
        )


def _roll_out(env: gym.Env, seed: int, steps: int) -> _Rollout:
    """The actions are the same whatever the seed."""
    rollout = _Rollout(is_limited=find_statistics(env).has_time_limit)
    parts = ObservationAdapter(env.observation_space).parts.values()
    actions = decode_space(encode_space(env.action_space))  # a copy: the env may draw from its own
    actions.seed(0)
    try:
        observation, reward = env.reset(seed=seed)[0], 0.0
        deadline = time.monotonic() + _SECONDS
        while True:
            values = [_inspect(part, observation, rollout) for part in parts]
            if not np.isfinite(reward):
                raise RunError(f"it returned {_spelt(reward)} as its reward")
            rollout.trace.append(store.sha256(b"".join(v.tobytes() for v in values) + repr(reward).encode()))
            if len(rollout.trace) > steps or (time.monotonic() > deadline and len(rollout.trace) > 2):
                return rollout
            observation, gain, terminated, truncated, info = env.step(sample_legal(actions, action_masks(env)))
            reward = float(gain)
            if isinstance(env.action_space, JointSpace):
                rollout.rewards[-1].append(info[TURN][REWARD])
            if terminated or truncated:
                rollout.rewards.append([])
                for part in parts:
                    _inspect(part, observation, rollout)
                observation, rollout.episodes = env.reset()[0], rollout.episodes + 1
    except InputError:
        raise
    except Exception as error:
        raise RunError(f"at step {len(rollout.trace)}, {describe(error)}") from error


def _inspect(part: Part, observation: Any, rollout: _Rollout) -> np.ndarray:
    when = f"at step {len(rollout.trace)}" if rollout.trace else "from reset()"
    what = f"observation{''.join(f'[{step!r}]' for step in part.path)}"
    try:
        values = part.convert(observation).astype(np.float64)
    except (LookupError, TypeError, ValueError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"its {what} {when} does not fit observation_space: {fault}. Make them agree.") from None
    if not np.isfinite(values).all():
        raise RunError(f"it returned {_spelt(values[~np.isfinite(values)].flat[0])} in its {what}")
    space = part.space
    if isinstance(space, spaces.Box):
        slack = 1e-5 * np.maximum(1, np.abs(values))  # float32 bounds round
        if (outside := (values < space.low - slack) | (values > space.high + slack)).any():
            low, value, high = (array[outside].flat[0] for array in (space.low, values, space.high))
            message = f"its {what} {when} holds {value:g}, outside observation_space's bounds of {low:g} to {high:g}."
            rollout.warnings.setdefault(what, f"{message} Widen the bounds, or clip the values.")
        elif space.dtype.kind in "iu" and (values % 1).any():
            message = f"its {what} {when} holds fractions, which observation_space's dtype, {space.dtype}, drops."
            rollout.warnings.setdefault(what, f"{message} Give the space dtype=np.float32.")
    elif (values % 1).any() or values.astype(space.dtype)[()] not in space:
        shown = values + (0 if part.start is None else np.ravel(part.start))
        raise InputError(f"its {what} {when} is {shown.tolist()}, which is not in observation_space. Make them agree.")
    return values


def _spelt(value: float) -> str:
    return "NaN" if np.isnan(value) else str(value)
