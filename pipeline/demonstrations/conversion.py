"""Brings observations and actions in the env's own units through `env.wrappers`, and into the network's form."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from pipeline.demonstrations.log import Log
from pipeline.envs import signals
from pipeline.envs.actions import CompositeActionAdapter, RescaledActionAdapter, action_adapter
from pipeline.envs.make import EnvFactory
from pipeline.envs.spaces import Batch, ObservationAdapter, Spaces
from pipeline.envs.wrappers.wrapper_state import learnable_state
from pipeline.errors import InputError, describe
from pipeline.spec import EnvSpec
from pipeline.usercode import UserCode


class Dataset(NamedTuple):
    """A `Log` as the network's own spaces have it, before any frames are stacked or normalised."""

    observations: Batch
    actions: np.ndarray
    rewards: np.ndarray | None
    terminated: np.ndarray
    episodes: np.ndarray

    @property
    def steps(self) -> np.ndarray:
        """The rows that have an action."""
        return np.flatnonzero(~np.isnan(self.actions[:, 0]))

    @classmethod
    def joined(cls, parts: Sequence["Dataset"]) -> "Dataset":
        observations, actions, rewards, terminated, episodes = zip(*parts, strict=True)
        firsts = np.cumsum([0, *(each[-1] + 1 for each in episodes)])
        rest = actions, rewards, terminated, [own + first for own, first in zip(episodes, firsts, strict=False)]
        return cls(
            {key: np.concatenate([each[key] for each in observations]) for key in observations[0]},
            *map(np.concatenate, rest),
        )


class _Playback(gym.Env):
    """Stands in for the env beneath the wrappers. It gives the observation and the reward that it is told to."""

    def __init__(self, own: Spaces) -> None:
        self.observation_space, self.action_space = own
        self.observation: Any = signals.values_of(own[0], np.nan_to_num(np.clip(0, *signals.bounds_of(own[0])[:2])))
        self.reward, self.actions = 0.0, list[Any]()

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.observation, {}

    def step(self, action: Any) -> Any:
        self.actions.append(action)
        return self.observation, self.reward, False, False, {}


class Conversion:
    """Wrappers may rescale actions, and may change observations and rewards if they need no other state of the env."""

    def __init__(self, env: EnvSpec, code: UserCode, own: Spaces) -> None:
        self._own, self._rescales, self._playback = own, env.rescale_actions, _Playback(own)
        self._wrappers = EnvFactory(env, code).import_code()[1][
            len(env.sensors) :
        ]  # a log has the real sensors' faults
        self._wrapped: gym.Env = self._playback
        self._scale, self._offset = self._explained(self._wrap)

    def _explained(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except Exception as error:
            names = ", ".join(name for name, _, _ in self._wrappers)
            fault = f"they are in the env's own units, and cannot pass through {names}: {describe(error)}"
            fix = "env.normalize, env.frame_stack and env.rescale_actions work, and so does a wrapper inside the env."
            raise InputError.of("train.demonstrations", f"{fault} {fix}") from error

    def _wrap(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the scale and the offset that turn the env's own action into the wrapped env's."""
        for _, wrapper, kwargs in self._wrappers:
            self._wrapped = wrapper(self._wrapped, **kwargs)
        if any("mean" in path for path in learnable_state(self._wrapped)):
            raise InputError("a wrapper keeps statistics of its own.")
        low, high, is_whole = signals.bounds_of(space := self._wrapped.action_space)
        shares = np.array([[0], [1], [0.3], [0.8]]) if self._wrappers else np.empty((0, 1))
        given = np.where(is_whole, (low + shares * (high - low)).round(), low + shares * (high - low))
        self._wrapped.reset()
        self._playback.actions.clear()
        for row in given:
            self._wrapped.step(signals.values_of(space, row))
        taken = np.array([signals.row_of(self._own[1], each) for each in self._playback.actions])
        if not len(given) or (taken.shape == given.shape and np.allclose(taken, given, atol=0)):
            return np.ones(len(low)), np.zeros(len(low))
        if taken.shape == given.shape and not is_whole.any() and (taken[1] != taken[0]).all():
            scale = (high - low) / (taken[1] - taken[0])
            if np.allclose((taken - taken[0]) * scale + low, given, atol=1e-4 * (high - low).max()):
                return scale, low - taken[0] * scale
        raise InputError("a wrapper repeats actions, or changes them by more than a scale.")

    def wrapped_actions(self, table: np.ndarray) -> np.ndarray:
        return np.clip(table * self._scale + self._offset, *signals.bounds_of(self._wrapped.action_space)[:2])

    def through(self, row: np.ndarray, act: Callable[[Any], Any]) -> np.ndarray:
        """Returns the env's own action when `act`, above the wrappers, has this observation as an episode's first."""
        self._playback.observation, self._playback.actions = signals.values_of(self._own[0], row), []
        self._explained(lambda: self._wrapped.step(act(self._wrapped.reset()[0])))
        return signals.row_of(self._own[1], self._playback.actions[-1])

    def dataset(self, log: Log) -> Dataset:
        log = log._replace(actions=self.wrapped_actions(log.actions))
        log = self._explained(lambda: self._played_back(log)) if self._wrappers else log
        return dataset_of(log, (self._wrapped.observation_space, self._wrapped.action_space), self._rescales)

    def _played_back(self, log: Log) -> Log:
        playback, env, rows = self._playback, self._wrapped, []
        rewards = np.zeros(len(log.actions)) if log.rewards is None else log.rewards.copy()
        is_first, is_last = (np.diff(log.episodes, **{end: -1}) != 0 for end in ("prepend", "append"))

        def step(row: int) -> Any:
            playback.reward, playback.actions = rewards[row], []
            observation, rewards[row], *_ = env.step(signals.values_of(env.action_space, log.actions[row]))
            return observation

        for row, values in enumerate(log.observations):
            playback.observation = signals.values_of(self._own[0], values)
            rows.append(signals.row_of(env.observation_space, env.reset()[0] if is_first[row] else step(row - 1)))
            if is_last[row] and not np.isnan(log.actions[row, 0]):
                step(row)  # for its reward
        return log._replace(observations=np.array(rows), rewards=None if log.rewards is None else rewards)


def dataset_of(log: Log, wrapped: Spaces, rescales_actions: bool) -> Dataset:
    """Converts a log that is in the units of the wrapped env."""
    adapter = ObservationAdapter(wrapped[0])
    adapter.write_all(
        observations := adapter.new_batch(len(log.actions)), signals.values_of(wrapped[0], log.observations)
    )
    actions = _network_actions(log.actions, wrapped[1], rescales_actions).astype(np.float32)
    return Dataset(observations, actions, log.rewards, log.terminated, log.episodes)


def _network_actions(table: np.ndarray, space: gym.Space, rescales: bool) -> np.ndarray:
    """Undoes the action adapter's `to_env`."""
    adapter, (low, high, _) = action_adapter(space, rescales), signals.bounds_of(space)
    indices, scaled = table - low, 2 * (table - low) / np.where(high > low, high - low, 1) - 1
    if not isinstance(adapter, CompositeActionAdapter):
        return (
            scaled
            if isinstance(adapter, RescaledActionAdapter)
            else table
            if isinstance(space, spaces.Box)
            else indices
        )
    actions, first = np.empty_like(table), 0
    for part in adapter.parts:
        own = slice(first, first := first + signals.width(part.space))
        actions[:, adapter.columns[part.path]] = (indices if part.sizes else scaled)[:, own]
    return actions
