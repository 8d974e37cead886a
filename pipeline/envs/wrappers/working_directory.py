"""Lets an env change directory, without that reaching the pipeline or other instances."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym

from pipeline.envs.wrappers.isolated_rng import WATCHED_CALLS
from pipeline.envs.wrappers.wrapper_state import layers


class WorkingDirectory(gym.Wrapper):
    """Runs each call in the directory where the env's last call ended. It stops checking steps if many stay put."""

    def __init__(self, build: Callable[[], gym.Env], start: str | None) -> None:
        self._own_folder = start
        self._watched_steps = 0
        super().__init__(self._in_own_folder(build))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        return self._in_own_folder(lambda: self.env.reset(seed=seed, options=options))

    def step(self, action: Any) -> Any:
        if self._own_folder is None and self._watched_steps >= WATCHED_CALLS:
            return self.env.step(action)
        self._watched_steps += 1
        return self._in_own_folder(lambda: self.env.step(action))

    def render(self) -> Any:
        return self._in_own_folder(self.env.render)

    def close(self) -> None:
        self._in_own_folder(self.env.close)

    def _in_own_folder(self, call: Callable[[], Any]) -> Any:
        home = os.getcwd()  # noqa: PTH109 (a tenth of the time)
        if self._own_folder:
            os.chdir(self._own_folder)
        try:
            return call()
        finally:
            self._own_folder = None
            with suppress(FileNotFoundError):  # the env has removed it
                if (here := os.getcwd()) != home:  # noqa: PTH109
                    self._own_folder = here
            os.chdir(home)


def own_folder(env: gym.Env) -> str | None:
    return next((layer._own_folder for layer in layers(env) if isinstance(layer, WorkingDirectory)), None)
