"""Steps a model's envs past SB3's vec wrappers, whose work `preprocessing` does."""

import math
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import unwrap_vec_wrapper

from pipeline.agent.mixed_actions import add_masks
from pipeline.agent.preprocessing import moments_of, observation_scale
from pipeline.engines.fused.columns import Columns
from pipeline.engines.fused.preprocessing import CLIP, COUNT, EPSILON, MEAN, VARIANCE, Preprocessing
from pipeline.envs.spaces import unbatch
from pipeline.envs.vec_env.frame_stack import VecFrameStackResetPadding
from pipeline.envs.vec_env.group import Info, StepArrays
from pipeline.envs.vec_env.seeded import NaNAction, SeededVecEnv


class FlatEnvs:
    """A model's envs as flat rows. Its last observations and its normaliser's statistics become views of `state`.

    So checkpoints and the resume state find them where SB3 keeps them, and this object is never saved.
    """

    def __init__(self, model: Any, columns: Columns, mask_size: int, keeps_infos: bool) -> None:
        self.vec_env: SeededVecEnv = model.env.unwrapped
        self._model, self._columns, count = model, columns, model.n_envs
        self._frame_columns = frame = Columns(self.vec_env.observation_space)
        normalizer = model.get_vec_normalize_env()
        raw = columns.rows(model._last_obs, np.float64)[:, : columns.width].copy()
        observations = np.empty((count, columns.width + mask_size), np.float32)
        observations[:, : columns.width] = raw
        if normalizer:
            raw = (unmasked := Columns(normalizer.observation_space)).rows(model._last_original_obs, np.float64)
        if mask_size:
            observations[:, columns.width :] = self.vec_env.env_method("action_masks")
        sources = _sources(frame, columns)
        self.state = Preprocessing(
            frames=np.zeros((count, frame.width)),
            final_frames=np.zeros((count, frame.width)),
            raw_rewards=np.zeros(count),
            dones=np.zeros(count, bool),
            masks=np.zeros((count, mask_size), bool),
            awaiting_reset=self.vec_env.awaiting_reset,
            reset_steps=self.vec_env.reset_steps,
            previous=raw.copy(),
            reached=raw.copy(),
            stacked=raw,
            returns=np.zeros((count, 1)),
            observations=observations,
            rewards=np.zeros(count, np.float32),
            sources=sources,
            paddings=_paddings(sources) if unwrap_vec_wrapper(model.env, VecFrameStackResetPadding) else sources[:0],
            observation_moments=np.zeros((5, columns.width)),
            return_moments=np.zeros((5, 1)),
            gamma=float(normalizer.gamma) if normalizer else 0.0,
        )
        self.truncated = np.zeros(count, bool)
        masks = self.state.masks if mask_size else None
        options = keeps_infos, bool(mask_size) and model.needs_final_masks
        self._arrays = StepArrays(self.vec_env.new_batch(), self.state.raw_rewards, masks, *options)
        self._copies = [(self._arrays.batch[key], view) for key, view in frame.batch(self.state.frames).items()]
        self.endings: dict[int, Info] = {}
        self._is_normalized = bool(normalizer and normalizer.norm_obs)
        model._last_obs = columns.observations(observations)
        if normalizer:
            model._last_original_obs = unmasked.observations(raw)
            self._share_statistics(normalizer)

    def _share_statistics(self, normalizer: Any) -> None:
        state = self.state
        state.observation_moments[EPSILON] = state.return_moments[EPSILON] = normalizer.epsilon
        state.returns[:, 0], normalizer.returns = normalizer.returns, state.returns[:, 0]
        for key, moments in moments_of(normalizer).items() if normalizer.norm_obs else ():
            _share(moments, state.observation_moments[:, self._columns.slices[key]], normalizer.clip_obs)
        if normalizer.norm_reward:
            _share(normalizer.ret_rms, state.return_moments, normalizer.clip_reward)

    def step(self, actions: np.ndarray) -> dict[int, Info]:
        """Steps the envs, and returns the infos that are kept. Call `preprocessing.observe` next."""
        infos = self.vec_env.step_into(actions, self._arrays)
        for part, view in self._copies:
            view[...] = part
        if self.endings:
            self.state.dones[:] = self.truncated[:] = False
            self.endings = {}
        for env, info in infos.items():
            if "terminal_observation" in info:
                self._end_episode(env, info)
        return infos

    def _end_episode(self, env: int, info: Info) -> None:
        self.endings[env], self.state.dones[env], self.truncated[env] = info, True, info["TimeLimit.truncated"]
        final = info["terminal_observation"]
        for key, columns in self._frame_columns.slices.items():
            self.state.final_frames[env, columns] = (final[key] if key else final).ravel()
        if "episode" in info and not math.isfinite(info["episode"]["r"]):  # the kernels see only what wrappers pay
            raise self.fault()
        self._model._update_info_buffer([info], [True])

    def final_observation(self, env: int) -> np.ndarray:
        """Returns the normalised row that the env's episode has just ended in, with masks that allow everything."""
        row, (mean, variance, count, clip, epsilon) = self.state.reached[env], self.state.observation_moments
        if count.any():
            scale = observation_scale(mean, variance, epsilon[0])
            row = np.where(count > 0, ((row - mean) / scale).clip(-clip, clip), row)
        return np.concatenate([row, np.ones(self.state.masks.shape[1])], dtype=np.float32)

    def as_observed(self, stacked: np.ndarray, normalized: np.ndarray) -> Any:
        """Returns a copy of these rows, in the form and the dtypes that SB3's vec wrappers give."""
        columns, counts = self._columns, self.state.observation_moments[COUNT]
        batch = columns.copies(stacked)
        for key, view in columns.batch(normalized).items() if self._is_normalized else ():
            batch[key] = view.copy() if counts[columns.slices[key].start] else batch[key]
        seen = unbatch({key: read_only(part) for key, part in batch.items()})
        return add_masks(seen, normalized[:, columns.width :].astype(np.int8)) if columns.has_masks else seen

    def fault(self) -> Exception:
        """Returns the error for a value that is not finite. If the env is the cause, its error is raised instead."""
        self.vec_env.require_finite(self._arrays.batch, self.state.raw_rewards, self.endings)
        if self.state.masks.size:
            self.vec_env.env_method("action_masks")
        return NaNAction("an action is NaN, so the env was not stepped")


def read_only(array: np.ndarray) -> np.ndarray:
    """Makes a callback's copy of an array read-only, since a change to the copy would have no effect."""
    array.setflags(write=False)
    return array


def _sources(frame: Columns, stacked: Columns) -> np.ndarray:
    """Builds `Preprocessing.sources`. Frames are stacked along each part's last axis, with the newest last."""
    sources = np.empty(stacked.width, np.int64)
    new, old = (each.batch(np.arange(each.width)[None]) for each in (frame, stacked))
    for key, columns in stacked.slices.items():
        newest, all_frames = (np.atleast_1d(part[key][0]) for part in (new, old))
        sources[columns] = np.concatenate([all_frames[..., newest.shape[-1] :], ~newest], axis=-1).ravel()
    return sources


def _paddings(sources: np.ndarray) -> np.ndarray:
    """Builds `Preprocessing.paddings`, by following each column's sources to the new frame."""
    paddings = sources.copy()
    while (is_older := paddings >= 0).any():
        paddings[is_older] = sources[paddings[is_older]]
    return ~paddings


def _share(moments: Any, table: np.ndarray, clip: float) -> None:
    """Moves the fields of a `RunningMeanStd` into the table, and replaces them with views of it."""
    table[MEAN], table[VARIANCE] = moments.mean.ravel(), moments.var.ravel()
    table[COUNT], table[CLIP] = moments.count, clip
    moments.mean, moments.var = (table[row].reshape(moments.mean.shape) for row in (MEAN, VARIANCE))
    moments.count = table[COUNT, 0, ...]
