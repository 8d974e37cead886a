"""Translates between an env's own spaces and the ones that SB3's networks take.

Networks see one array, or a flat dict of arrays; counting starts at zero; images have their channels first.
The translation depends on the spaces alone, so training and a stored agent always agree on it.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from pipeline.errors import InputError

# A batch of observations: an array for each part, with a row for each env. A lone part has the key "".
Batch = dict[str, np.ndarray]
Spaces = tuple[Any, Any]  # an observation space and an action space

# SB3 keeps a module for each part in a torch ModuleDict, which refuses the names of its own attributes.
_RESERVED = re.compile(
    r"apply|bfloat16|buffers|children|clear|compile|cpu|cuda|double|eval|float|forward|half|"
    r"ipu|items|keys|modules|mtia|parameters|pop|to|train|training|type|update|values|xpu|"
    r"state_dict|zero_grad|_.*"
)


class JointSpace(spaces.Dict):
    """The observation spaces, or the action spaces, of several agents, by their ids."""


def is_image(space: spaces.Space) -> bool:
    has_pixels = isinstance(space, spaces.Box) and bool((space.low == 0).all() and (space.high == 255).all())
    return has_pixels and len(space.shape or ()) == 3 and space.dtype == np.uint8


def layout(space: spaces.Space) -> Any:
    """Returns a space's structure without the bounds of its Boxes, which other env settings may change."""
    if isinstance(space, spaces.Dict):
        return {key: layout(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return [layout(part) for part in space]
    if isinstance(space, spaces.Discrete):
        return range(int(space.start), int(space.start + space.n))
    return space if isinstance(space, spaces.MultiDiscrete) else (type(space).__name__, space.shape)


@dataclass(frozen=True)
class Part:
    """One array of an observation: where it is in the env's observation, and what the network gets."""

    path: tuple[str | int, ...]
    own_shape: tuple[int, ...]
    space: spaces.Space
    start: Any = None
    channels_last: bool = False

    @property
    def name(self) -> str:
        return _spelt(self.path)

    @property
    def is_native(self) -> bool:
        """Returns whether stock SB3 can take this part just as the env gives it."""
        is_reshaped = self.own_shape != self.space.shape and not self.channels_last
        return self.start is None and not is_reshaped and tuple(map(type, self.path)) in ((), (str,))

    def convert(self, observation: Any) -> np.ndarray:
        for step in self.path:
            observation = observation[step]
        array = np.asarray(observation)
        if array.shape != self.own_shape and not array.size == 1 == np.prod(self.own_shape):
            raise ValueError(f"{_spelt(self.path)} has shape {array.shape}, but its space has {self.own_shape}")
        if self.start is not None:
            array = array - self.start
        return array.transpose(2, 0, 1) if self.channels_last else array.reshape(self.space.shape or ())

    def convert_all(self, observations: Any, rows: int) -> np.ndarray:
        """Extracts this part from a batched env's observations, in the form that the network takes."""
        for step in self.path:
            observations = observations[step]
        array, shape = np.asarray(observations), (rows, *self.own_shape)
        if array.shape != shape and not array.size == rows == np.prod(shape):
            raise ValueError(f"the batch's {_spelt(self.path)} has shape {array.shape}, and must have {shape}")
        array = array if self.start is None else array - self.start
        return array.transpose(0, 3, 1, 2) if self.channels_last else array.reshape(rows, *(self.space.shape or ()))


def _spelt(path: tuple[str | int, ...]) -> str:
    return "observation" + "".join(f"[{step!r}]" for step in path)


def _parts(space: spaces.Space, path: tuple[str | int, ...] = ()) -> Iterator[Part]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        for key, child in children:
            yield from _parts(child, (*path, key))
    elif isinstance(space, spaces.Box):
        if is_image(space) and np.argmin(space.shape) != 0:
            height, width, channels = space.shape
            image = spaces.Box(0, 255, (channels, height, width), np.uint8)
            yield Part(path, space.shape, image, channels_last=True)
        elif space.shape == ():
            yield Part(path, (), spaces.Box(space.low.reshape(1), space.high.reshape(1), dtype=space.dtype.type))
        else:
            yield Part(path, space.shape, space)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        start = getattr(space, "start", 0)
        yield Part(path, space.shape or (), _flat_from_zero(space), start if np.any(start) else None)
    else:
        fault = f"{_spelt(path)} is a {type(space).__name__} space, which no network here can read."
        raise InputError.of("env", f"{fault} Remove or encode it with a wrapper (env.wrappers).")


def _flat_from_zero(space: spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary) -> spaces.Space:
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return spaces.MultiDiscrete(space.nvec.ravel())
    return spaces.MultiBinary(int(np.prod(space.shape)))


def _named(parts: Iterable[Part]) -> dict[str, Part]:
    """Gives each part a name that torch accepts for a module. A plain key is kept as it is."""
    named: dict[str, Part] = {}
    for part in parts:
        name = "/".join(map(str, part.path)).replace(".", "_")
        if part.path and (not name or _RESERVED.fullmatch(name)):
            name += "_"
        while name in named:
            name += "_"
        named[name] = part
    return named


def readable_parts(space: spaces.Space) -> dict[str, Part]:
    """Returns the parts that a network can read. Other entries of a Dict are skipped, since a wrapper drops them."""
    found: list[Part] = []
    for path, child in (
        [((key,), own) for key, own in space.items()] if isinstance(space, spaces.Dict) else [((), space)]
    ):
        with suppress(InputError):
            found += list(_parts(child, path))
    return _named(found)


class ObservationAdapter:
    def __init__(self, own_space: spaces.Space) -> None:
        self.own_space = own_space
        self.parts = _named(_parts(own_space))
        lone = self.parts.get("")
        self.space = lone.space if lone else spaces.Dict({key: p.space for key, p in self.parts.items()})
        self._plain_shape = own_space.shape if lone and lone.space is own_space else None
        self._discrete_parts = [part for part in self.parts.values() if not isinstance(part.space, spaces.Box)]

    def new_batch(self, rows: int) -> Batch:
        return {key: np.zeros((rows, *(p.space.shape or ())), p.space.dtype) for key, p in self.parts.items()}

    def check_choices(self, observation: Any) -> None:
        """Raises if a discrete value is outside its space, since torch would fail obscurely or silently round it."""
        for part in self._discrete_parts:
            value = part.convert(observation)
            if np.any(value % 1) or not part.space.contains(value.astype(part.space.dtype)):
                raise ValueError(f"{_spelt(part.path)} is outside its space")

    def write(self, batch: Batch, row: int, observation: Any) -> None:
        """Copies an observation into a row, which also converts its dtype and lets the env reuse its buffer."""
        if getattr(observation, "shape", ()) == self._plain_shape:
            batch[""][row] = observation
        else:
            for key, part in self.parts.items():
                batch[key][row] = part.convert(observation)

    def write_all(self, batch: Batch, observations: Any) -> None:
        for key, part in self.parts.items():
            batch[key][...] = part.convert_all(observations, len(batch[key]))


def unbatch(batch: Batch) -> Any:
    """Returns a batch in the form that SB3 uses, which is the array itself when there is only one."""
    return batch.get("", batch)


class ActionAdapter:
    """Adapts the action spaces that SB3 supports. `CompositeActionAdapter` adapts the others."""

    def __init__(self, own_space: Any) -> None:
        self.own_space = own_space
        self.space: spaces.Space
        if isinstance(own_space, JointSpace):  # each policy has an adapter of its own
            self.space = own_space
        elif isinstance(own_space, spaces.Box):
            low, high = (np.atleast_1d(bound).astype(np.float32) for bound in (own_space.low, own_space.high))
            self.space = spaces.Box(low, high)
        else:
            self.space = _flat_from_zero(own_space)
        self._start = getattr(own_space, "start", 0)

    def to_env(self, actions: np.ndarray) -> Any:
        """Converts a batch of the network's actions into a sequence of the env's own."""
        space = self.own_space
        if isinstance(space, spaces.Discrete):
            return (actions + self._start if self._start else actions).ravel()
        if isinstance(space, JointSpace):
            return actions
        actions = actions.reshape(len(actions), *(space.shape or ())).astype(space.dtype)
        if isinstance(space, spaces.Box):
            # Rounding a float64 bound to float32 can move it outwards.
            return actions if space.dtype == np.float32 else actions.clip(space.low, space.high)
        return actions + self._start
