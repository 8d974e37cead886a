"""Divides jobs among calls to the launcher, and sets the launcher for each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path

from pipeline.config.hydra.launcher import Launcher
from pipeline.launch.capacity import Capacity, usable_cores
from pipeline.launch.supervision import supervise, supervise_on_node
from pipeline.records import Job

_LONGEST_ARRAY = 1000  # what Slurm allows by default


@dataclass(frozen=True)
class Batch:
    """`share` is how much of this machine it takes. `at_once` is for the jobs with its number of workers."""

    jobs: Sequence[Job]
    launcher: Launcher
    work: Callable[[Job], None]
    at_once: int
    share: Fraction = Fraction(1)


def takes_turns(job: Job) -> bool:
    return job.spec.env.instances == "one"


def batches(jobs: Sequence[Job], launcher: Launcher, capacity: Capacity, address: str) -> Iterator[Batch]:
    """Jobs are launched separately if they need a core for each of several workers, or if they must take turns."""

    def kind(job: Job) -> tuple[int, bool]:
        return job.spec.workers, takes_turns(job)

    for workers, is_serial in sorted(set(map(kind, jobs))):
        alike = [job for job in jobs if kind(job) == (workers, is_serial)]
        at_once = 1 if is_serial else min(capacity.at_once(workers), len(alike))
        cores = max(1, usable_cores() // at_once)
        if launcher.is_slurm:
            yield from _arrays(alike, launcher, workers, 1 if is_serial else capacity.n_jobs)
        elif launcher.is_submitit:  # which would start them all together, and raise at the first lost job
            work = partial(supervise_on_node, cores=cores, is_slurm=False)
            yield from (Batch([job], launcher, work, at_once, Fraction(1, at_once)) for job in alike)
        else:
            own = launcher.with_settings(n_jobs=at_once, batch_size="1") if launcher.is_joblib else launcher
            yield Batch(alike, own, partial(supervise, address=address, cores=cores), at_once)


def _arrays(jobs: Sequence[Job], launcher: Launcher, workers: int, n_jobs: int | None) -> Iterator[Batch]:
    cores = max(workers, cpus_per_task(launcher))
    changes = {"cpus_per_task": cores if workers > 1 else None, "array_parallelism": n_jobs}
    launcher = launcher.with_settings(**{key: value for key, value in changes.items() if value})
    for start in range(0, len(jobs), _LONGEST_ARRAY):
        array = jobs[start : start + _LONGEST_ARRAY]
        yield Batch(array, launcher, partial(supervise_on_node, cores=cores, is_slurm=True), len(array))


def cpus_per_task(launcher: Launcher) -> int:
    return asked if isinstance(asked := launcher.settings.get("cpus_per_task"), int) else 1


def logging_in(place: Path, launcher: Launcher) -> Launcher:
    """submitit gives each of its jobs a folder there."""
    return launcher.with_settings(submitit_folder=f"{place}/%j".replace("${", "\\${"))
