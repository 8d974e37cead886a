"""How many jobs this machine can run at once."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import joblib
import psutil

_BYTES_PER_JOB = 300 * 2**20  # the job's own pages and its joblib worker, before any buffer
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def usable_cores() -> int:
    """joblib's count allows for CPU affinity and for a container's quota."""
    return joblib.cpu_count()


def usable_memory() -> int:
    limits = [psutil.virtual_memory().available]
    for file in _CGROUP_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text()))
    return min(limits)


class Capacity(NamedTuple):
    """`n_jobs` is what the user asked for, and `buffer_bytes` the largest job's buffer."""

    n_jobs: int | None
    buffer_bytes: int = 0

    def at_once(self, workers: int = 1) -> int:
        """Each of a job's asynchronous workers takes as much as a job that has none."""
        fitting = min(usable_cores(), usable_memory() // (_BYTES_PER_JOB + self.buffer_bytes))
        return self.n_jobs or max(1, fitting // workers)
