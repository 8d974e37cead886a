"""How many jobs this machine can run at once."""

from contextlib import suppress
from pathlib import Path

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


def jobs_at_once(buffer_bytes: int, workers: int = 1) -> int:
    """Each of a job's asynchronous workers takes as much as a job that has none."""
    return max(1, min(usable_cores(), usable_memory() // (_BYTES_PER_JOB + buffer_bytes)) // workers)
