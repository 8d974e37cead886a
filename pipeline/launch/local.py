"""The launcher for this machine. It calls Hydra's launcher, joblib by default, once for each batch of jobs."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path

from pipeline.config.hydra.launcher import LauncherConfig
from pipeline.errors import PipelineError
from pipeline.evaluation.pool import evaluation_pool
from pipeline.evaluation.score_cache import Evaluate
from pipeline.launch.capacity import Capacity, cores_for_each
from pipeline.launch.hydra_launcher import launch
from pipeline.launch.launcher import LOG, Ended, Launcher
from pipeline.launch.session import Session
from pipeline.launch.slurm_queue import SlurmQueue
from pipeline.launch.supervision import supervise
from pipeline.processes import Child, ready_among
from pipeline.records import Job
from pipeline.spec import Task

_POLL_SECONDS, _CLUSTER_POLL_SECONDS = 0.25, 1.0


@dataclass(frozen=True)
class Batch:
    """The jobs of one call to Hydra's launcher. `share` is how much of this machine they take."""

    jobs: Sequence[Job]
    config: LauncherConfig
    work: Callable[[Job], None]
    share: Fraction = Fraction(1)


class LocalLauncher(Launcher):
    """Each batch is launched by a child of the fork server, and its jobs end with the driver."""

    _launch = staticmethod(launch)

    def __init__(
        self, config: LauncherConfig, capacity: Capacity, folder: Path, session: Session, slurm: SlurmQueue
    ) -> None:
        self._config, self._capacity, self._folder = config, capacity, folder
        self._session, self._slurm = session, slurm
        self._pending: deque[Batch] = deque()
        self._running: dict[Child, Batch] = {}

    def submit(self, jobs: Sequence[Job]) -> str:
        paces = []
        for workers, is_serial in sorted(set(map(_needs, jobs))):
            alike = [job for job in jobs if _needs(job) == (workers, is_serial)]
            paces.append(at_once := 1 if is_serial else min(self._capacity.at_once(workers), len(alike)))
            self._pending += self._batches(alike, at_once)
        return f", {' or '.join(dict.fromkeys(map(str, paces)))} at a time"

    def _batches(self, alike: Sequence[Job], at_once: int) -> Iterator[Batch]:
        """Divides jobs that have the same needs among calls to Hydra's launcher."""
        config = self._config.with_settings(n_jobs=at_once, batch_size="1") if self._config.is_joblib else self._config
        yield Batch(alike, config, partial(supervise, address=self._session.address, cores=cores_for_each(at_once)))

    def is_busy(self) -> bool:
        return bool(self._pending or self._running)

    def poll(self) -> list[Ended]:
        while self._pending and self._has_room_for(self._pending[0]):
            self._start(self._pending.popleft())
        if not self._running:  # only jobs in Slurm are left to wait for
            time.sleep(_CLUSTER_POLL_SECONDS)
            return []
        ready = ready_among(self._running, _POLL_SECONDS)
        return [ended for child in list(self._running) if (ended := self._look_at(child, child in ready))]

    def _has_room_for(self, batch: Batch) -> bool:
        if takes_turns(batch.jobs[0]) and any(map(takes_turns, self._slurm.waiting)):
            return False  # Slurm limits each array by itself
        return batch.share + sum(other.share for other in self._running.values()) <= 1

    def _start(self, batch: Batch) -> None:
        self._running[child := Child(self._session.address, self._launch, self._folder / LOG)] = batch
        child.ask(batch.config, [job.folder for job in batch.jobs], batch.work)

    def _look_at(self, child: Child, is_ready: bool) -> Ended | None:
        if not is_ready:
            return None
        try:
            child.answer()
            failure = PipelineError("the launcher exited, and the job has no result")
        except PipelineError as error:
            failure = error
        return Ended(self._close(child).jobs, failure)

    def _close(self, child: Child) -> Batch:
        child.close()
        return self._running.pop(child)

    def cancel(self) -> None:
        self._pending.clear()
        for child in self._running:
            child.hang_up()
        for child in list(self._running):
            self._close(child)

    @contextmanager
    def run_episodes(self, tasks: Sequence[Task], timeout: float | None) -> Iterator[Evaluate]:
        workers = episode_workers(tasks, self._capacity.at_once())
        with evaluation_pool(self._session.address, tasks, workers, timeout) as pool:
            yield pool.map


def takes_turns(job: Job) -> bool:
    return job.spec.env.instances == "one"


def _needs(job: Job) -> tuple[int, bool]:
    """Jobs are launched separately if they need a core for each of several workers, or if they must take turns."""
    return job.spec.workers, takes_turns(job)


def episode_workers(tasks: Sequence[Task], most: int) -> int:
    """Returns how many processes may play episodes. Each builds envs of its own."""
    return 1 if any(task.instances == "one" for task in tasks) else min(most, len(tasks))
