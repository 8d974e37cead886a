"""How much memory this machine has, or its container if that has less."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def total_memory() -> int:
    return min([psutil.virtual_memory().total + psutil.swap_memory().total, *_limits()])


def usable_memory() -> int:
    return min([psutil.virtual_memory().available, *_limits()])


def _limits() -> Iterator[int]:
    for file in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            yield int(Path(file).read_text())
