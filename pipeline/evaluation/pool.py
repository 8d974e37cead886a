"""Starts the driver's children that play episodes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pipeline.processes import Pool, deferred
from pipeline.spec import Task


@contextmanager
def evaluation_pool(address: str, tasks: Iterable[Task], workers: int, timeout: float | None = None) -> Iterator[Pool]:
    size = 1 if any(task.instances == "one" for task in tasks) else workers
    with Pool(address, deferred("pipeline.evaluation.isolation:evaluate"), size, timeout) as pool:
        try:
            yield pool
        finally:
            pool.tell_idle(None)  # which closes their envs
