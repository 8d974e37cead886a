"""An `EnvGroup` that steps one batched env."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from pipeline.envs.actions import action_adapter, choices
from pipeline.envs.batched.base import BatchedEnv, BatchStep
from pipeline.envs.batched.row import BatchRow
from pipeline.envs.closing import close_all
from pipeline.envs.make import EnvFactory
from pipeline.envs.mask_formats import checked
from pipeline.envs.masks import NO_MASKS
from pipeline.envs.spaces import Batch, ObservationAdapter, unbatch
from pipeline.envs.stalls import watched
from pipeline.envs.state import dumped
from pipeline.envs.vec_env.group import RESET_STEP, Info, StepArrays
from pipeline.envs.wrappers.wrapper_state import Learned
from pipeline.errors import InputError, RunError
from pipeline.storage import pickling


class EnvBatch:
    """Steps a batch. A row that awaits a reset step shows zeros, as a frame stack expects before an episode."""

    def __init__(self, factory: EnvFactory, cores: int, seeds: Sequence[int]) -> None:
        self._env, self._rows = factory.batch(seeds[0], len(seeds), cores), len(seeds)
        if (size := self._batch.num_envs) != self._rows:
            close_all([self._env])
            fix = f"Set it to {size}, or give the constructor a num_envs argument."
            raise InputError.of("env.n_envs", f"{factory.spec.id} is a batch of {size} envs. {fix}")
        self.observations = ObservationAdapter(self._env.observation_space)
        self.actions = action_adapter(self._env.action_space, factory.spec.rescale_actions)
        self._info_keys, self._started = factory.spec.info_keys, time.monotonic()
        self._start_episodes()

    def _start_episodes(self) -> None:
        self._scores, self._lengths = np.zeros(self._rows), np.zeros(self._rows, int)
        self._awaiting = np.zeros(self._rows, bool)

    @property
    def _batch(self) -> BatchedEnv:
        return self._env.unwrapped  # type: ignore[return-value]

    def own_spaces(self) -> tuple[gym.Space, gym.Space]:
        return self.observations.own_space, self.actions.own_space

    def awaiting_reset(self) -> np.ndarray | None:
        return self._awaiting.copy() if self._batch.has_reset_steps else None

    def new_batch(self) -> Batch:
        return self.observations.new_batch(self._rows)

    @watched("reset()")
    def reset(self, seeds: Sequence[int | None], options: Sequence[Info]) -> tuple[Batch, list[Info]]:
        observations = self._env.reset(seed=seeds[0], options=options[0] or None)
        self.observations.write_all(batch := self.new_batch(), observations)
        self._start_episodes()
        return batch, [self._batch.latest_info(row) for row in range(self._rows)]

    def step(self, actions: np.ndarray) -> tuple[Batch, np.ndarray, np.ndarray, list[Info], dict[int, Info]]:
        arrays = StepArrays(self.new_batch(), np.empty(self._rows, np.float32), keeps_infos=True)
        infos = list(self.step_into(actions, arrays).values())
        dones = np.array(["terminal_observation" in info for info in infos])
        reset_infos = {row: self._batch.latest_info(row) for row in np.flatnonzero(dones).tolist()}
        return arrays.batch, arrays.rewards, dones, infos, reset_infos

    @watched("step()")
    def step_into(self, actions: np.ndarray, arrays: StepArrays) -> dict[int, Info]:
        batch, were_awaiting = self._batch, self._awaiting
        scored: Any = self._env.step(self.actions.to_env(actions))
        step = batch.for_training(scored)
        self.observations.write_all(arrays.batch, step.observations)
        arrays.rewards[:], ended = step.rewards, step.terminated | step.truncated
        self._scores += scored.rewards
        self._lengths += ~were_awaiting
        infos = {}
        for row in range(self._rows) if arrays.keeps_infos else np.flatnonzero(ended).tolist():
            infos[row] = info = batch.step_info(row)
            info["TimeLimit.truncated"] = bool(step.truncated[row] and not step.terminated[row])
            info.pop("episode", None)  # a monitor inside the env may count reset steps
            if were_awaiting[row]:
                info[RESET_STEP] = True
            if ended[row]:
                info["terminal_observation"] = self._final_observation(step, row)
            if scored.terminated[row] or scored.truncated[row]:
                self._report_episode(row, info)
        if batch.has_reset_steps:
            self._awaiting = ended
            for part in arrays.batch.values():
                part[ended] = 0
        if arrays.masks is not None:
            arrays.masks[:] = self.action_masks()
        return infos

    def _final_observation(self, step: BatchStep, row: int) -> Any:
        self.observations.write(final := self.observations.new_batch(1), 0, self._batch.final_observation(step, row))
        return unbatch({key: part[0] for key, part in final.items()})

    def _report_episode(self, row: int, info: Info) -> None:
        totals = {"r": float(self._scores[row]), "l": int(self._lengths[row]), "t": time.monotonic() - self._started}
        info["episode"] = totals | {key: info[key] for key in self._info_keys if key in info}
        self._scores[row] = self._lengths[row] = 0

    def action_masks(self) -> np.ndarray:
        if (given := self._batch.masks()) is None:
            raise InputError.of("algo", NO_MASKS)
        if len(given) != self._rows:
            raise RunError(f"the action masks have {len(given)} rows, for {self._rows} envs. Give a row for each.")
        sizes = choices(self.actions.space)
        masks = np.ones((self._rows, sum(sizes)), bool)
        if len(sizes) == 1 and getattr(given, "shape", None) == masks.shape:
            masks[~self._awaiting] = given[~self._awaiting]
            if masks.any(axis=1).all():
                return masks
        for row in np.flatnonzero(~self._awaiting):
            masks[row] = checked(given[row], self.actions.own_space, RunError)
        return masks

    def dump(self) -> list[bytes | None]:
        return [dumped((self._env, self._scores, self._lengths, self._awaiting))]

    def load(self, states: Sequence[bytes]) -> None:
        state = pickling.loads(states[0])
        self.close()
        self._env, self._scores, self._lengths, self._awaiting = state

    def apply(self, function: Callable[[gym.Env], Any], rows: Sequence[int]) -> list[Any]:
        """Calls `function` for each row. A batch that is not made of single envs is asked only once for all rows."""
        if self._batch.has_sub_envs:
            return [function(BatchRow(self._batch, row)) for row in rows]
        return [function(BatchRow(self._batch, row)) for row in rows[:1]] * len(rows)

    def learned_by_wrappers(self) -> Learned:
        return Learned({})

    def close(self) -> str | None:
        return close_all([self._env])
