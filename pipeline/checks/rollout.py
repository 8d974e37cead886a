"""Plays an env with random actions, inspects what it answers, and keeps a trace by which plays can be compared."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from pipeline.agent.space_codec import decode_space, encode_space
from pipeline.envs.batched.row import BatchRow
from pipeline.envs.finite import not_finite
from pipeline.envs.masks import action_masks, legal_action
from pipeline.envs.multi_agent.adapter import REWARD, MultiAgentAdapter
from pipeline.envs.spaces import JointSpace, ObservationAdapter, Part, is_image
from pipeline.envs.wrappers.episode_statistics import find_statistics
from pipeline.envs.wrappers.isolated_rng import IsolatedRNG
from pipeline.envs.wrappers.wrapper_state import layers
from pipeline.errors import InputError, NotFinite, PipelineError, RunError, describe
from pipeline.seeds import env_seed
from pipeline.storage import store

T = TypeVar("T")


class StepCount:
    """Counts the env steps that the checks take in this process, for budgets that include them."""

    total = 0

    @classmethod
    def during(cls, function: Callable[[], T]) -> tuple[T, int]:
        before = cls.total
        return function(), cls.total - before


def batch_size(env: gym.Env) -> int:
    """Returns how many envs take a step when this one does."""
    return row.batch.num_envs if isinstance(row := env.unwrapped, BatchRow) else 1


class RandomRollout:
    """Random play of an env, which is reset at once. `trace` hashes each step, and `ends` lists the episodes' ends.

    As in training, only the first reset has a seed, unless it `reseeds` the env for every episode.
    """

    def __init__(
        self,
        env: gym.Env,
        seed: int | None,
        action_seed: int = 0,
        options: dict[str, Any] | None = None,
        reseeds: bool = False,
    ) -> None:
        self._env, self._statistics = env, find_statistics(env)
        self._isolations = [layer for layer in layers(env) if isinstance(layer, IsolatedRNG)]
        self._parts = ObservationAdapter(env.observation_space).parts.values()
        copy: Any = decode_space(encode_space(env.action_space))  # since the env may draw from its own
        self._actions = JointSpace(list(copy.items())) if isinstance(env.action_space, JointSpace) else copy
        self._actions.seed(action_seed)
        self.trace: list[str] = []
        self.ends: list[int] = []
        self.warnings: dict[str, str] = {}
        self.mask_fault: str | None = None
        self.rewards: list[list[dict[Any, float]]] = [[]]  # by episode, step and agent, which is None if it is alone
        self.have_acted: set[Any] = set()
        self.has_masks, self.observation_peak = False, 0.0
        self.truncated_at: int | None = None
        self.step_seconds: list[float] = []
        self.reset_seconds: list[float] = []
        self._is_over, self._seed = False, seed if reseeds else None
        with self._explained():
            self._record(self._timed(self.reset_seconds, env.reset, seed=seed, options=deepcopy(options))[0], 0.0)

    @property
    def steps(self) -> int:
        return len(self.trace) - 1

    def step(self) -> str:
        with self._explained():
            if self._is_over:
                seed = None if self._seed is None else env_seed("train", self._seed, len(self.ends))
                observation = self._timed(self.reset_seconds, self._env.reset, seed=seed)[0]
                for part in self._parts:
                    _inspect(part, observation, self)
            observation, reward, terminated, truncated, info = self._stepped(
                legal_action(self._env, self._actions, self._note_mask_fault)
            )
            if isinstance(game := self._env.unwrapped, MultiAgentAdapter):
                self.rewards[-1].append({agent: turn[REWARD] for agent, turn in game.turn_by_agent(info).items()})
            else:
                self.rewards[-1].append({None: float(reward)})
            self.truncated_at = max(self.truncated_at or 0, len(self.rewards[-1])) if truncated else self.truncated_at
            self._is_over = bool(terminated or truncated)
            self._record(observation, float(reward))
        if self._is_over:
            self.rewards.append([])
            self.ends.append(self.steps)
        return self.trace[-1]

    def play(self, steps: int) -> list[str]:
        while self.steps < steps:
            self.step()
        return self.trace

    def play_for(self, seconds: float, most_steps: int) -> None:
        deadline = time.monotonic() + seconds
        while self.steps < most_steps and (time.monotonic() < deadline or self.steps < 2):
            self.step()

    def _timed(self, seconds: list[float], method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Calls the env, and adds to `seconds` what such a call will take once training is under way."""
        started, answer = time.perf_counter(), method(*arguments, **options)
        seconds.append(time.perf_counter() - started - sum(each.watch_seconds for each in self._isolations))
        return answer

    def _note_mask_fault(self, error: RunError) -> None:
        self.mask_fault = self.mask_fault or str(error)

    def _stepped(self, action: Any) -> Any:
        game: Any = self._env.unwrapped
        StepCount.total += batch_size(self._env)
        if not isinstance(self._actions, JointSpace):
            with suppress(RunError):  # which is the mask's fault
                self.has_masks |= not self.steps and action_masks(self._env) is not None
            return self._timed(self.step_seconds, self._env.step, action)
        self.have_acted.update(action)
        has_masks = not self.mask_fault and any(game.masks_of(agent) is not None for agent in action)
        self.has_masks |= has_masks
        try:
            return self._timed(self.step_seconds, self._env.step, action)
        except Exception as error:
            if isinstance(error, PipelineError) or not (game.is_adapted or has_masks):
                raise
            moves = " and ".join(f"{agent!r}'s move {own}" for agent, own in action.items())
            fix = "Its action_mask allows it." if has_masks else 'Say which moves are legal, in an "action_mask".'
            raise RunError(
                f"{moves:.200} raised {describe(error).rstrip('.')}. Is that an illegal move? {self.mask_fault or fix}"
            ) from error

    def _record(self, observation: Any, reward: float) -> None:
        """Adds a step to the trace. It hashes the env's own rewards, since no score depends on a wrapper's."""
        values = [_inspect(part, observation, self) for part in self._parts]
        if value := not_finite([self._statistics.score, reward]):
            raise NotFinite(f"it returned {value} as its reward")
        outcome = repr((self._statistics.score, self._is_over)).encode()
        self.trace.append(store.sha256(b"".join(part.tobytes() for part in values) + outcome))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            kind = NotFinite if isinstance(error, NotFinite) else RunError
            raise kind(f"at step {len(self.trace)}, {describe(error)}") from error


def _inspect(part: Part, observation: Any, rollout: RandomRollout) -> np.ndarray:
    when = f"at step {len(rollout.trace)}" if rollout.trace else "from reset()"
    what = part.name
    try:
        values = part.convert(observation).astype(np.float64)
    except (LookupError, TypeError, ValueError) as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"its {what} {when} does not fit observation_space: {fault}. Make them agree.") from None
    if text := not_finite(values):
        raise NotFinite(f"it returned {text} in its {what}")
    space = part.space
    if isinstance(space, spaces.Box):
        if not is_image(space):
            rollout.observation_peak = np.abs(values).max(initial=rollout.observation_peak)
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
