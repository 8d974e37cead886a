"""Keeps the env's own score, beneath wrappers that clip or shape rewards or end episodes early."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym

from pipeline.envs.multi_agent.adapter import MultiAgentAdapter
from pipeline.envs.stalls import watched

# This wrapper's own attributes must not hide an env's of the same name, such as CartPole's `length`.
_OWN = frozenset(("score", "length", "running", "whole_episodes", "completed", "has_time_limit", "_latest"))


class EpisodeTotals(NamedTuple):
    score: float
    length: int


class EpisodeStatistics(gym.Wrapper):
    """Sums the raw rewards of the running episode, and leaves each completed one in `completed`.

    While `whole_episodes` is set, a reset from above in mid-episode only hands back the latest observation.
    The wrappers above start afresh, and the env plays on to its own ending.
    """

    _on_step: Callable[[float, dict[str, Any]], None] | None = None

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.score, self.length = 0.0, 0
        self.running = self.whole_episodes = False
        self.completed: EpisodeTotals | None = None
        self._latest: tuple[Any, dict[str, Any]] = (None, {})

    @property
    def has_time_limit(self) -> bool:
        env = self.env
        while isinstance(env, gym.Wrapper) and not isinstance(env, gym.wrappers.TimeLimit):
            env = env.env
        own = getattr(self.unwrapped.spec, "kwargs", {}).get("max_num_frames_per_episode")  # Atari's
        is_limited = isinstance(env, MultiAgentAdapter) and env.has_time_limit
        return is_limited or isinstance(env, gym.wrappers.TimeLimit) or bool(own)

    def report_steps_to(self, listener: Callable[[float, dict[str, Any]], None] | None) -> None:
        """Sets a function that is called after each step with the score so far and the info."""
        self._on_step = listener

    @property
    def latest_observation(self) -> Any:
        return self._latest[0]

    @property
    def latest_info(self) -> dict[str, Any]:
        return self._latest[1]

    def has_wrapper_attr(self, name: str) -> bool:
        return self.env.has_wrapper_attr(name) if name in _OWN else super().has_wrapper_attr(name)

    def get_wrapper_attr(self, name: str) -> Any:
        return self.env.get_wrapper_attr(name) if name in _OWN else super().get_wrapper_attr(name)

    def set_wrapper_attr(self, name: str, value: Any, **options: Any) -> Any:
        setter = self.env.set_wrapper_attr if name in _OWN else super().set_wrapper_attr
        return setter(name, value, **options)

    @watched("reset()")
    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self.running and self.whole_episodes:
            return self._latest
        if self.running and self.length:
            self.completed = EpisodeTotals(self.score, self.length)
        self.score, self.length, self.running = 0.0, 0, True
        self._latest = self.env.reset(seed=seed, options=options)
        return self._latest

    @watched("step()")
    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        reward = float(reward)
        self.score += reward
        self.length += 1
        self._latest = observation, info
        if self._on_step:
            self._on_step(self.score, info)
        if terminated or truncated:
            self.running, self.completed = False, EpisodeTotals(self.score, self.length)
        return observation, reward, terminated, truncated, info


def find_statistics(env: gym.Env) -> EpisodeStatistics:
    while not isinstance(env, EpisodeStatistics):
        env = env.env  # type: ignore[attr-defined]
    return env
