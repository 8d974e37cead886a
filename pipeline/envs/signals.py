"""An env's observations and actions as rows of named numbers in its own units, for logs, traces and exports."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from pipeline.envs.actions import ActionPart, action_parts, assembled
from pipeline.envs.wrappers.episode_statistics import find_statistics
from pipeline.storage import store

OTHER_COLUMNS = ("episode", "step", "reward", "terminated", "truncated")


def own_spaces(env: gym.Env) -> tuple[gym.Space, gym.Space]:
    """Returns the observation and action spaces of the env itself, beneath the user's wrappers."""
    return (bare := find_statistics(env)).observation_space, bare.action_space


def _size(part: ActionPart) -> int:
    return int(np.prod(part.space.shape))


def width(space: gym.Space) -> int:
    return sum(map(_size, action_parts(space)))


def columns_of(space: gym.Space) -> list[ActionPart]:
    """Returns the part that each column belongs to."""
    return [part for part in action_parts(space) for _ in range(_size(part))]


def names_of(space: gym.Space, given: Sequence[str], stem: str) -> list[str]:
    return list(given) or [f"{stem}_{index}" for index in range(width(space))]


def table_of(space: gym.Space, batch: Any) -> np.ndarray:
    """Returns a row for each item of a batch, in which each array of the space has the items along its first axis."""
    arrays = [np.asarray(_at(batch, part.path), np.float64) for part in action_parts(space)]
    return np.hstack([array.reshape(len(array), -1) for array in arrays])


def row_of(space: gym.Space, value: Any) -> np.ndarray:
    return np.concatenate([np.ravel(_at(value, part.path)) for part in action_parts(space)], dtype=np.float64)


def _at(value: Any, path: Sequence[str | int]) -> Any:
    return _at(value[path[0]], path[1:]) if path else value


def values_of(space: gym.Space, rows: np.ndarray) -> Any:
    """Undoes `row_of` for one row, and `table_of` for a table."""
    parts = list(action_parts(space))
    columns = np.split(rows, np.cumsum([_size(part) for part in parts])[:-1], axis=-1)
    pairs = zip(parts, columns, strict=True)
    return assembled(
        space, (own.reshape(rows.shape[:-1] + p.space.shape).astype(p.space.dtype)[()] for p, own in pairs)
    )


def bounds_of(space: gym.Space) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each column's lowest and highest value, and whether it holds whole numbers."""
    columns = []
    for part in action_parts(space):
        low = np.broadcast_to(part.start, part.space.shape).ravel()
        high = part.space.high.ravel() if isinstance(part.space, spaces.Box) else low + np.array(part.sizes) - 1
        columns.append([low, high, np.full(len(low), part.is_integer)])
    low, high, is_whole = np.hstack(columns).astype(np.float64)
    return low, high, is_whole > 0


def write_csv(file: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Writes numbers under names. A spreadsheet would run a name that starts as a formula does, so it gets a space."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(" " * name.startswith(tuple("=+-@")) + name for name in header)
    writer.writerows(rows)
    store.write_text(file, text.getvalue())
