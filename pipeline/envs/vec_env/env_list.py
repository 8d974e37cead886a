"""An `EnvGroup` that steps a list of Gymnasium envs in turn."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from pipeline.envs.actions import action_adapter
from pipeline.envs.closing import close_all
from pipeline.envs.make import EnvFactory
from pipeline.envs.masks import mask_reader, required_masks
from pipeline.envs.multi_agent.adapter import MultiAgentAdapter
from pipeline.envs.spaces import Batch, ObservationAdapter, unbatch
from pipeline.envs.state import dumped
from pipeline.envs.vec_env.group import FINAL_MASKS, Info, StepArrays
from pipeline.envs.wrappers.episode_statistics import find_statistics
from pipeline.envs.wrappers.isolated_rng import RNGUsage
from pipeline.envs.wrappers.wrapper_state import Learned, learnable_state, learned
from pipeline.errors import PipelineError
from pipeline.storage import pickling


class EnvList:
    def __init__(self, factory: EnvFactory, seeds: Sequence[int]) -> None:
        self.envs = [first := factory(seeds[0], usage := RNGUsage())]
        # Games come by the dozen, and watching each one's use of the generators would take longer than playing it.
        shares_usage = isinstance(first.unwrapped, MultiAgentAdapter) and first.unwrapped.is_adapted
        self.envs += [factory(seed, usage if shares_usage else None) for seed in seeds[1:]]
        self.observations = ObservationAdapter(self.envs[0].observation_space)
        self.actions = action_adapter(self.envs[0].action_space, factory.spec.rescale_actions)
        self._statistics = [find_statistics(env) for env in self.envs]
        self._info_keys, self._wrappers = factory.spec.info_keys, factory.spec.wrappers
        self._as_built = learnable_state(self.envs[0])
        self._mask_readers: list[Callable[[], np.ndarray]] = []
        self._started = time.monotonic()

    def own_spaces(self) -> tuple[gym.Space, gym.Space]:
        return self.observations.own_space, self.actions.own_space

    def awaiting_reset(self) -> None:
        return None

    def new_batch(self) -> Batch:
        return self.observations.new_batch(len(self.envs))

    def reset(self, seeds: Sequence[int | None], options: Sequence[Info]) -> tuple[Batch, list[Info]]:
        batch, infos = self.new_batch(), []
        for row, env in enumerate(self.envs):
            observation, info = env.reset(seed=seeds[row], options=options[row] or None)
            self._statistics[row].completed = None
            self.observations.write(batch, row, observation)
            infos.append(info)
        return batch, infos

    def step(self, actions: np.ndarray) -> tuple[Batch, np.ndarray, np.ndarray, list[Info], dict[int, Info]]:
        rows = len(self.envs)
        batch, rewards, dones = self.new_batch(), np.empty(rows, np.float32), np.zeros(rows, bool)
        infos, reset_infos = [], {}
        for row, action in enumerate(self.actions.to_env(actions)):
            observation, rewards[row], terminated, truncated, info = self.envs[row].step(action)
            info = {**info, "TimeLimit.truncated": bool(truncated and not terminated)}
            self.observations.write(batch, row, observation)
            if terminated or truncated:
                dones[row], reset_infos[row] = True, self._restart(batch, row, info)
            infos.append(info)
        return batch, rewards, dones, infos, reset_infos

    def step_into(self, actions: np.ndarray, arrays: StepArrays) -> dict[int, Info]:
        batch, rewards, masks, keeps_infos, keeps_final_masks = arrays
        infos, envs, write = {}, self.envs, self.observations.write
        for row, action in enumerate(self.actions.to_env(actions)):
            observation, rewards[row], terminated, truncated, info = envs[row].step(action)
            write(batch, row, observation)
            if terminated or truncated:
                infos[row] = {**info, "TimeLimit.truncated": bool(truncated and not terminated)}
                if keeps_final_masks and not terminated:
                    with suppress(PipelineError):  # an env need not say what is legal once its episode is over
                        infos[row][FINAL_MASKS] = required_masks(envs[row])
                self._restart(batch, row, infos[row])
            elif keeps_infos:
                infos[row] = {**info, "TimeLimit.truncated": False}
                infos[row].pop("terminal_observation", None)
        if masks is not None:
            self._mask_readers = self._mask_readers or [mask_reader(env) for env in envs]
            for row, read in enumerate(self._mask_readers):
                masks[row] = read()
        return infos

    def _restart(self, batch: Batch, row: int, info: Info) -> Info:
        """Resets an env whose episode has ended, completes its last `info`, and returns the info of the reset."""
        info["terminal_observation"] = unbatch({key: part[row].copy() for key, part in batch.items()})
        observation, reset_info = self.envs[row].reset()
        self.observations.write(batch, row, observation)
        self._report_episode(row, info)
        return reset_info

    def _report_episode(self, row: int, info: Info) -> None:
        statistics = self._statistics[row]
        info.pop("episode", None)  # a monitor among the user's wrappers may have seen shaped rewards
        if episode := statistics.completed:
            statistics.completed = None
            info["episode"] = {"r": episode.score, "l": episode.length, "t": time.monotonic() - self._started}
            info["episode"] |= {key: info[key] for key in self._info_keys if key in info}

    def action_masks(self) -> list[np.ndarray]:
        return [required_masks(env) for env in self.envs]

    def dump(self) -> list[bytes | None]:
        return [dumped(env) for env in self.envs]

    def load(self, states: Sequence[bytes]) -> None:
        envs = [pickling.loads(state) for state in states]
        self.close()
        self.envs, self._statistics, self._mask_readers = envs, [find_statistics(env) for env in envs], []

    def apply(self, function: Any, rows: Sequence[int]) -> list[Any]:
        return [function(self.envs[row]) for row in rows]

    def learned_by_wrappers(self) -> Learned:
        """Returns what the first env's wrappers have learned. Each env's see a fair sample, so one stands for all."""
        return learned(self.envs[0], self._as_built, self._wrappers)

    def close(self) -> str | None:
        return close_all(self.envs)
