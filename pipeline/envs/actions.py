"""Dict and Tuple actions, Boxes of integers and rescaled Boxes, as the one array that SB3's algorithms take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

from pipeline.envs.spaces import ActionAdapter, JointSpace
from pipeline.errors import InputError

MOST_CATEGORIES = 100  # an integer with more values than this is drawn from a Gaussian, and rounded
_DISCRETE = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


class MixedSpace(spaces.Box):
    """A column for each categorical choice, with its index, and then the continuous ones, from -1 to 1."""

    def __init__(self, sizes: Sequence[int], continuous: int) -> None:
        low, high = [0] * len(sizes) + [-1] * continuous, [size - 1 for size in sizes] + [1] * continuous
        super().__init__(np.array(low, np.float32), np.array(high, np.float32), dtype=np.float32)
        self.sizes, self.continuous = list(sizes), continuous


def choices(space: spaces.Space) -> list[int]:
    """Returns how many values each categorical column of a network's action space has."""
    if isinstance(space, MixedSpace):
        return space.sizes
    if isinstance(space, spaces.MultiBinary):
        return [2] * int(np.prod(space.shape))
    return np.ravel(space.nvec if isinstance(space, spaces.MultiDiscrete) else getattr(space, "n", [])).tolist()


@dataclass(frozen=True)
class ActionPart:
    """One array of an action, and the path to it within that action."""

    path: tuple[str | int, ...]
    space: Any

    @cached_property
    def sizes(self) -> list[int]:
        """Returns how many values each column of this part has. The list is empty for a continuous part."""
        if not isinstance(self.space, spaces.Box):
            return choices(self.space)
        counts = (self.space.high.astype(float) - self.space.low + 1).ravel()
        return counts.astype(int).tolist() if self.is_integer and counts.max() <= MOST_CATEGORIES else []

    @property
    def is_integer(self) -> bool:
        return self.space.dtype.kind != "f"

    @property
    def start(self) -> np.ndarray:
        """Returns the env's value that index 0 stands for."""
        return np.asarray(self.space.low if isinstance(self.space, spaces.Box) else getattr(self.space, "start", 0))

    def to_env(self, columns: np.ndarray) -> Any:
        """Converts the network's columns for this part into the env's own values, one for each row."""
        space, values = self.space, columns.reshape(len(columns), *self.space.shape)
        if self.sizes:
            values = values.astype(np.int64) + self.start
        else:
            values = space.low + (values + 1.0) / 2 * (space.high.astype(float) - space.low)
            values = (values.round() if self.is_integer else values).clip(space.low, space.high)
        values = values.astype(space.dtype)
        return values if isinstance(space, spaces.Discrete) else [values[row, ...] for row in range(len(values))]


def action_parts(space: spaces.Space, path: tuple[str | int, ...] = ()) -> Iterator[ActionPart]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from action_parts(child, (*path, key))
    else:
        yield ActionPart(path, space)


def assembled(space: spaces.Space, values: Iterator[Any]) -> Any:
    """Builds an action of that space from a value for each of its parts."""
    if isinstance(space, spaces.Dict):
        return {key: assembled(child, values) for key, child in space.items()}
    return tuple(assembled(child, values) for child in space) if isinstance(space, spaces.Tuple) else next(values)


class CompositeActionAdapter:
    """Flattens an action space into one of SB3's own or, if it is part categorical, part continuous, a `MixedSpace`."""

    def __init__(self, own_space: spaces.Space) -> None:
        self.own_space, self.parts = own_space, list(action_parts(own_space))
        for part in self.parts:
            _check(part)
        self.columns: dict[tuple[str | int, ...], slice] = {}  # by each part's path
        width = 0
        for part in sorted(self.parts, key=lambda part: not part.sizes):
            self.columns[part.path] = slice(width, width := width + int(np.prod(part.space.shape)))
        sizes = [size for part in self.parts for size in part.sizes]
        self.space: spaces.Space
        if len(sizes) < width:
            self.space = MixedSpace(sizes, width - len(sizes)) if sizes else spaces.Box(-1, 1, (width,))
        else:
            self.space = spaces.MultiDiscrete(sizes) if width > 1 else spaces.Discrete(sizes[0])

    def to_env(self, actions: np.ndarray) -> list[Any]:
        actions = actions.reshape(len(actions), -1)
        by_part = [part.to_env(actions[:, self.columns[part.path]]) for part in self.parts]
        return [assembled(self.own_space, iter(values)) for values in zip(*by_part, strict=True)]


class RescaledActionAdapter(ActionAdapter):
    """Lets the network act from -1 to 1 in a Box that has other bounds."""

    def __init__(self, own_space: spaces.Box) -> None:
        if not own_space.is_bounded():
            fault = f"it needs finite bounds, and the env's actions are in {own_space}"
            raise InputError.of("env.rescale_actions", f"{fault}. Give them finite bounds.")
        self.own_space, self.space = own_space, spaces.Box(-1, 1, own_space.shape or (1,))
        low, high = own_space.low.astype(float), own_space.high.astype(float)
        self.middle, self.radius = low / 2 + high / 2, high / 2 - low / 2

    def to_env(self, actions: np.ndarray) -> np.ndarray:
        space = self.own_space
        values = self.middle + self.radius * actions.reshape(len(actions), *space.shape)
        return np.minimum(np.maximum(values, space.low), space.high).astype(space.dtype)  # np.clip is slower


def _check(part: ActionPart) -> None:
    name = "action" + "".join(f"[{step!r}]" for step in part.path)
    if not isinstance(part.space, (*_DISCRETE, spaces.Box)):
        kinds = "Discrete, MultiDiscrete, MultiBinary or Box, in the env or through env.wrappers"
        raise InputError.of("env", f"no algorithm here can act in {part.space}, which its {name} is. Use {kinds}.")
    if isinstance(part.space, spaces.Box) and not part.space.is_bounded():
        raise InputError.of("env", f"its {name} is unbounded, {part.space}. Give it finite bounds.")


def is_composite(space: spaces.Space) -> bool:
    is_plain = isinstance(space, (*_DISCRETE, JointSpace))
    return not (is_plain or (isinstance(space, spaces.Box) and space.dtype.kind == "f"))


def action_adapter(own_space: spaces.Space, rescales: bool = False) -> ActionAdapter | CompositeActionAdapter:
    """Returns the adapter for that space. `rescales` is `env.rescale_actions`, which composite actions do not need."""
    if next(action_parts(own_space), None) is None:
        raise InputError.of("env", f"its action space, {own_space}, is empty. Give it a part.")
    if is_composite(own_space):
        return CompositeActionAdapter(own_space)
    if rescales and isinstance(own_space, spaces.Box) and ((own_space.low != -1) | (own_space.high != 1)).any():
        return RescaledActionAdapter(own_space)
    return ActionAdapter(own_space)
