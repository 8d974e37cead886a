"""Private copies of the global generators, for envs that draw from `random`, `np.random` or torch."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from pipeline.seeds import GlobalState, globals_preserved, seed_globals

WATCHED_CALLS = 1000


@dataclass
class RNGUsage:
    """What is known of an env's use of the global generators. Instances of one env may share it."""

    calls: int = 0
    draws: bool = False


class IsolatedRNG(gym.Wrapper):
    """Swaps this instance's own generator states in around every call.

    Its episodes then follow its seed alone, whichever envs and learner share the process. A swap costs as
    much as a dozen CartPole steps, so it stops for an env that draws nothing in its first `WATCHED_CALLS` calls.
    """

    watch_seconds = 0.0  # what the latest call spent on a swap that later calls will be spared

    def __init__(self, build: Callable[[], gym.Env], seed: int, usage: RNGUsage) -> None:
        self._usage = usage
        self._reseed(seed)
        super().__init__(self._isolated(build))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None and self._isolating:
            self._reseed(seed)
        return self._isolated(lambda: self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        return self._isolated(self.env.step, action)

    @property
    def _isolating(self) -> bool:
        return self._usage.draws or self._usage.calls < WATCHED_CALLS

    def _reseed(self, seed: int) -> None:
        with globals_preserved():
            seed_globals(seed)
            self._state = GlobalState.capture()

    def _isolated(self, call: Callable[..., Any], *arguments: Any) -> Any:
        if not self._isolating:
            self.watch_seconds = 0.0
            return call(*arguments)
        self._usage.calls += 1
        started = time.perf_counter()
        with globals_preserved():
            self._state.restore()
            called, result, returned = time.perf_counter(), call(*arguments), time.perf_counter()
            before, self._state = self._state, GlobalState.capture()
        self._usage.draws = self._usage.draws or not before.matches(self._state)
        self.watch_seconds = 0.0 if self._usage.draws else time.perf_counter() - started - (returned - called)
        return result
