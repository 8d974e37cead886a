"""How many jobs this machine can run at once."""

from typing import NamedTuple

import joblib

from pipeline.processes.memory import usable_memory

_BYTES_PER_JOB = 300 * 2**20  # the job's own pages and its joblib worker, before any buffer


def usable_cores() -> int:
    """joblib's count allows for CPU affinity and for a container's quota."""
    return joblib.cpu_count()


class Capacity(NamedTuple):
    """`n_jobs` is what the user asked for, and `buffer_bytes` the largest job's buffer."""

    n_jobs: int | None
    buffer_bytes: int = 0

    def at_once(self, workers: int = 1) -> int:
        """Each of a job's asynchronous workers takes as much as a job that has none."""
        fitting = min(usable_cores(), usable_memory() // (_BYTES_PER_JOB + self.buffer_bytes))
        return self.n_jobs or max(1, fitting // workers)
