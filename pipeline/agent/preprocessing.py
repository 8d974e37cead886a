"""Frame stacking and normalisation at acting time, value for value as SB3's vec wrappers do them."""

from collections.abc import Mapping
from types import EllipsisType

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from pipeline.agent.manifest import Normalize, Stack
from pipeline.envs.spaces import Batch, is_image

Parts = dict[str, spaces.Space]
Rows = int | EllipsisType | np.ndarray

# The two limits of `env.normalize.unit_free`, each a standard deviation as a share of the mean's size.
ROUNDING_SPREAD = 1e-12  # a feature that varies no more than this is constant
LEAST_RETURN_SPREAD = 0.25  # or rewards that hardly vary would all be clipped to the same value


def parts_of(space: spaces.Space) -> Parts:
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}


def space_of(parts: Parts) -> spaces.Space:
    return parts[""] if "" in parts else spaces.Dict(parts)


def moments_of(normalizer: VecNormalize) -> dict[str, RunningMeanStd]:
    """Returns the normaliser's running moments for each part of the observation."""
    return normalizer.obs_rms if isinstance(normalizer.obs_rms, dict) else {"": normalizer.obs_rms}


def load_statistics(normalizer: VecNormalize, statistics: Mapping[str, np.ndarray]) -> None:
    for key, moments in moments_of(normalizer).items():
        moments.mean, moments.var = (statistics[f"{name}/{key}"].copy() for name in ("mean", "var"))
        moments.count = statistics[f"count/{key}"].item()


def observation_scale(mean: np.ndarray, variance: np.ndarray, epsilon: float) -> np.ndarray:
    """Returns what each centred feature is divided by. With no epsilon, a constant feature gets inf, and so reads 0."""
    scale = np.sqrt(variance + epsilon)
    return scale if epsilon else np.where(scale > ROUNDING_SPREAD * np.abs(mean), scale, np.inf)


def stack_axis(space: spaces.Space) -> int:
    """Returns the axis that frames are stacked along: the first (the channels) for an image, and otherwise the last."""
    return 0 if is_image(space) else -1


def parts_after(step: Stack | Normalize, parts: Parts) -> Parts:
    """Returns the spaces of an observation's parts after `step` has run."""
    changed = {}
    for key, space in parts.items():
        if not isinstance(space, spaces.Box):
            continue
        if isinstance(step, Stack):
            low, high = (np.repeat(bound, step.frames, stack_axis(space)) for bound in (space.low, space.high))
            changed[key] = spaces.Box(low, high, dtype=space.dtype.type)
        elif key in step.keys and (is_image(space) or step.prefix):
            changed[key] = spaces.Box(-step.clip, step.clip, space.shape)
    return parts | changed


class FrameStacker:
    """Keeps each row's latest frames, oldest first. Before its episode began, they are zeros or its first frame."""

    _is_unpadded: np.ndarray | None = None  # by row, with `reset` padding

    def __init__(self, step: Stack, parts: Parts, rows: int) -> None:
        self._axes = {key: stack_axis(space) % len(space.shape or ()) + 1 for key, space in parts.items()}
        self._frames = {
            key: np.zeros((step.frames, rows, *(space.shape or ())), space.dtype) for key, space in parts.items()
        }
        if step.padding == "reset":
            self._is_unpadded = np.ones(rows, bool)

    def reset(self, row: Rows) -> None:
        for frames in self._frames.values():
            frames[:, row] = 0
        if self._is_unpadded is not None:
            self._is_unpadded[row] = True

    def __call__(self, batch: Batch, rows: Rows = ...) -> Batch:
        """Adds the new frame of each of `rows`, and returns the stacked frames of all rows."""
        for key, frames in self._frames.items():
            frames[:-1, rows], frames[-1, rows] = frames[1:, rows], batch[key][rows]
            if self._is_unpadded is not None:
                frames[:, self._is_unpadded] = batch[key][self._is_unpadded]
        if self._is_unpadded is not None:
            self._is_unpadded[rows] = False
        return {key: np.concatenate(frames, axis=self._axes[key]) for key, frames in self._frames.items()}


class Normalizer:
    def __init__(self, step: Normalize, statistics: Mapping[str, np.ndarray]) -> None:
        self.clip = step.clip
        self.means = {key: statistics[f"{step.prefix}mean/{key}"] for key in step.keys}
        self.scales = {
            key: observation_scale(mean, statistics[f"{step.prefix}var/{key}"], step.epsilon)
            for key, mean in self.means.items()
        }

    def reset(self, row: Rows) -> None:
        """Does nothing, since the statistics are frozen and an episode leaves nothing to clear."""

    def __call__(self, batch: Batch, rows: Rows = ...) -> Batch:
        scaled = {key: (batch[key] - mean) / self.scales[key] for key, mean in self.means.items()}
        return batch | {key: part.clip(-self.clip, self.clip).astype(np.float32) for key, part in scaled.items()}
