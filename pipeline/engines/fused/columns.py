"""The kernels take an observation as one row of floats: its parts in the feature extractor's order, then any masks."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from pipeline.agent.mixed_actions import add_masks, has_masks, space_without_masks, without_masks
from pipeline.agent.preprocessing import parts_of
from pipeline.envs.actions import choices
from pipeline.envs.spaces import Batch, unbatch


class Columns:
    """The layout of a row. `space` is an SB3 model's, so it comes after frame stacking and may hold masks."""

    def __init__(self, space: spaces.Space) -> None:
        self.has_masks = has_masks(space)
        self.mask_size = without_masks(space.spaces)[1].n if self.has_masks else 0  # type: ignore[attr-defined]
        self.parts = parts_of(space_without_masks(space))
        self.slices: dict[str, slice] = {}
        self.width = 0
        for key, part in self.parts.items():
            self.slices[key] = slice(self.width, self.width + math.prod(part.shape or ()))
            self.width = self.slices[key].stop

    def categories(self, with_masks: bool) -> np.ndarray:
        """Returns each column's number of categories, or 0 if it is not discrete, for `preprocessing.features`."""
        counts = np.zeros(self.width, np.int64)
        for key, part in self.parts.items():
            if isinstance(part, spaces.Discrete | spaces.MultiDiscrete):
                counts[self.slices[key]] = choices(part)
        return counts if with_masks or counts.any() else counts[:0]

    def rows(self, observations: Any, dtype: type = np.float32) -> np.ndarray:
        """Returns a batch in SB3's form, of arrays or tensors, as flat rows."""
        seen, masks = without_masks(observations) if self.has_masks else (observations, None)
        parts = [seen[key] for key in self.parts] if isinstance(seen, dict) else [seen]
        flat = [np.asarray(part).reshape(len(part), -1) for part in parts + [masks] * self.has_masks]
        return np.concatenate(flat, axis=1, dtype=dtype)

    def batch(self, rows: np.ndarray) -> Batch:
        """Returns a view of the rows for each part of the observation."""
        return {
            key: rows[:, self.slices[key]].reshape(len(rows), *(part.shape or ())) for key, part in self.parts.items()
        }

    def copies(self, rows: np.ndarray) -> Batch:
        """Returns a copy of each part of the observation, in its space's dtype."""
        return {key: view.astype(self.parts[key].dtype) for key, view in self.batch(rows).items()}

    def observations(self, rows: np.ndarray) -> Any:
        """Returns views of the rows in the form that SB3 gives observations."""
        seen = unbatch(self.batch(rows))
        return add_masks(seen, rows[:, self.width :]) if self.has_masks else seen
