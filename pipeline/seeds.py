"""Every random stream, derived from `seed` or `eval.seed`.

Env seeds are allotted rather than drawn. They must fit a C int, and among a few thousand draws of 31 bits
two would often coincide. Each purpose owns a range of numbers, each root a slot in that range, and each env
or episode a place in that slot; a bijection then scatters the result away from the seeds people type.
"""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import numpy as np

Split = Literal["validation", "test"]

MAX_ENVS = 2**10
MAX_BATCH = 2**14
MAX_EPISODES = 2**17


_RANGES = {  # the first seed, the number of slots, and the width of each
    "train": (0, 2**20, MAX_ENVS),
    "validation": (2**30, 2**12, MAX_EPISODES),
    "test": (2**30 + 2**29, 2**12, MAX_EPISODES),
}


def derive(root: int, purpose: str) -> int:
    """Returns a 32-bit seed for one purpose, independent of every other purpose and root."""
    return int(np.random.SeedSequence(root, spawn_key=tuple(purpose.encode())).generate_state(1)[0])


def env_seed(stream: Literal["train"] | Split, root: int, index: int) -> int:
    """Returns the seed of the training env, or the evaluation episode, that is numbered `index`."""
    start, slots, width = _RANGES[stream]
    if not 0 <= index < width:
        raise ValueError(f"a {stream} stream has {width} seeds, so none is numbered {index}")
    slot = root if root < slots else derive(root, stream) % slots
    return ((start + slot * width + index) * 0x5851F42D + 0x14057B7F) % 2**31


def training_seeds(root: int, count: int, is_batched: bool) -> list[int]:
    """Returns a seed for each training env. A batch may count up from its first, so each root gets its own range."""
    if not is_batched:
        return [env_seed("train", root, index) for index in range(count)]
    slots = 2**30 // MAX_BATCH
    first = 2**30 + MAX_BATCH * (root if root < slots else derive(root, "batch") % slots)
    return list(range(first, first + count))


class GlobalState(NamedTuple):
    """A snapshot of the process-wide generators. torch's is left out until something imports torch."""

    python: Any
    numpy: Any
    torch: Any

    @classmethod
    def capture(cls) -> "GlobalState":
        torch = sys.modules.get("torch")
        return cls(random.getstate(), np.random.get_state(), torch and torch.get_rng_state())

    def restore(self) -> None:
        random.setstate(self.python)
        name, words, *position = self.numpy
        np.random.set_state((name, words.tolist(), *position))  # it reads a list three times as fast
        if self.torch is not None:
            sys.modules["torch"].set_rng_state(self.torch)

    def matches(self, other: "GlobalState") -> bool:
        (_, words, *position), (_, other_words, *other_position) = self.numpy, other.numpy
        return (
            self.python == other.python
            and position == other_position
            and np.array_equal(words, other_words)
            and (self.torch is None or self.torch.equal(other.torch))
        )


def seed_globals(root: int) -> None:
    python, numpy, torch = np.random.SeedSequence(root, spawn_key=tuple(b"globals")).generate_state(3)
    random.seed(int(python))
    np.random.seed(numpy)
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.manual_seed(int(torch))


@contextmanager
def globals_preserved() -> Iterator[None]:
    """Restores the global generators on exit, so that what the block draws does not affect the code around it."""
    state = GlobalState.capture()
    try:
        yield
    finally:
        state.restore()
