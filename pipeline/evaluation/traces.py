"""Records an episode step by step, in the env's own units."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from pipeline.envs import signals
from pipeline.envs.spaces import Spaces
from pipeline.envs.wrappers.episode_statistics import find_statistics
from pipeline.envs.wrappers.sensors import sensed

MOST_VALUES = 1000  # in an observation. A wider one, such as an image, is left out of a trace.


class Trace(NamedTuple):
    """`observations` has one more row than there are steps. `infos` has NaN where a step lacked that number."""

    score: float
    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    infos: dict[str, np.ndarray]
    terminated: bool
    spaces: Spaces


class Recorder(gym.Wrapper):
    """Lies beneath the user's wrappers. `note_sensors` puts the sensors' reading in place of the true observation."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._action_width = signals.width(env.action_space)
        try:
            self._is_narrow = signals.width(env.observation_space) <= MOST_VALUES
        except TypeError:  # a part such as text has no shape
            self._is_narrow = False
        self._observations, self._steps = list[np.ndarray](), list[tuple[Any, ...]]()

    def _row(self, observation: Any) -> np.ndarray:
        return signals.row_of(self.observation_space, observation) if self._is_narrow else np.empty(0)

    def reset(self, **options: Any) -> Any:
        answer = self.env.reset(**options)
        self._observations, self._steps = [self._row(answer[0])], []
        return answer

    def step(self, action: Any) -> Any:
        row = np.full(self._action_width, np.nan)
        with suppress(LookupError, TypeError, ValueError):  # an env may accept a rule's action in another form
            row[:] = signals.row_of(self.action_space, action)
        observation, reward, terminated, _, info = answer = self.env.step(action)
        self._observations.append(self._row(observation))
        numbers = {str(key): float(np.ravel(own)[0]) for key, own in info.items() if _is_number(own)}
        self._steps.append((row, float(reward), numbers, bool(terminated)))
        return answer

    def note_sensors(self, outermost: gym.Env) -> None:
        self._observations[-1] = self._row(sensed(outermost))

    def trace(self, score: float) -> Trace:
        actions, rewards, infos, ends = zip(*self._steps, strict=True)
        keys = dict.fromkeys(key for info in infos for key in info)
        series = {key: np.array([info.get(key, np.nan) for info in infos]) for key in keys}
        own = self.observation_space, self.action_space
        return Trace(score, np.array(self._observations), np.array(actions), np.array(rewards), series, ends[-1], own)


def _is_number(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray | np.generic) and value.size == 1 and value.dtype.kind in "biuf"
    return is_array or isinstance(value, int | float)


@contextmanager
def recording(env: gym.Env) -> Iterator[Recorder]:
    statistics = find_statistics(env)
    statistics.env = recorder = Recorder(statistics.env)
    try:
        yield recorder
    finally:
        statistics.env = recorder.env
