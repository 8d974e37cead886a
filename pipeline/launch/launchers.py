"""The launchers that call a Hydra plugin for each batch of jobs: joblib's, and submitit's here or on Slurm."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pipeline.config.hydra.launcher import LauncherConfig
from pipeline.errors import PipelineError
from pipeline.evaluation.pool import evaluation_pool
from pipeline.evaluation.score_cache import Evaluate
from pipeline.launch.capacity import Capacity, usable_cores
from pipeline.launch.evaluation import NodeWorkers
from pipeline.launch.hydra_launcher import launch, launch_on_nodes
from pipeline.launch.runner import LOG, Ended, Launcher
from pipeline.launch.session import Session
from pipeline.launch.slurm_queue import SlurmQueue, arrays
from pipeline.launch.supervision import supervise, supervise_on_node
from pipeline.processes import Child, ready_among
from pipeline.records import Job
from pipeline.selection.wording.numbers import counted
from pipeline.spec import Task

_POLL_SECONDS, _CLUSTER_POLL_SECONDS = 0.25, 1.0
_LONGEST_ARRAY = 1000  # what Slurm allows by default
_EPISODE_JOBS = 8  # in Slurm, unless `n_jobs` is set


class Batch(NamedTuple):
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
            self._pending += self._batches(alike, at_once, max(1, usable_cores() // at_once))
        return f", {' or '.join(dict.fromkeys(map(str, paces)))} at a time"

    def _batches(self, alike: Sequence[Job], at_once: int, cores: int) -> Iterator[Batch]:
        """Divides jobs that have the same needs among calls to Hydra's launcher. Each may use `cores` here."""
        config = self._config.with_settings(n_jobs=at_once, batch_size="1") if self._config.is_joblib else self._config
        yield Batch(alike, config, partial(supervise, address=self._session.address, cores=cores))

    def is_busy(self) -> bool:
        return bool(self._pending or self._running)

    def poll(self) -> list[Ended]:
        while self._pending and self._has_room_for(self._pending[0]):
            self.start(self._pending.popleft())
        if not self._running:  # only jobs in Slurm are left to wait for
            time.sleep(_CLUSTER_POLL_SECONDS)
        ready = ready_among(self._running, _POLL_SECONDS) if self._running else []
        return [ended for child in list(self._running) if (ended := self.look_at(child, child in ready))]

    def _has_room_for(self, batch: Batch) -> bool:
        if _takes_turns(batch.jobs[0]) and any(map(_takes_turns, self._slurm.waiting)):
            return False  # Slurm limits each array by itself
        return batch.share + sum(other.share for other in self._running.values()) <= 1

    def start(self, batch: Batch) -> None:
        self._running[child := Child(self._session.address, self._launch, self._folder / LOG)] = batch
        child.ask(batch.config, [job.folder for job in batch.jobs], batch.work)

    def look_at(self, child: Child, is_ready: bool) -> Ended | None:
        if not is_ready:
            return None
        try:
            child.answer()
            failure = PipelineError("the launcher exited, and the job has no result")
        except PipelineError as error:
            failure = error
        return self.close(child).jobs, failure

    def close(self, child: Child) -> Batch:
        child.close()
        return self._running.pop(child)

    def cancel(self) -> None:
        self._pending.clear()
        for child in self._running:
            child.hang_up()
        for child in list(self._running):
            self.close(child)

    @contextmanager
    def run_episodes(self, tasks: Sequence[Task], timeout: float | None) -> Iterator[Evaluate]:
        with evaluation_pool(self._session.address, tasks, self._episode_workers(tasks), timeout) as pool:
            yield pool.map

    def _episode_workers(self, tasks: Sequence[Task]) -> int:
        """Returns how many processes may play episodes. Each builds envs of its own."""
        return 1 if any(task.instances == "one" for task in tasks) else min(self._most_episode_workers(), len(tasks))

    def _most_episode_workers(self) -> int:
        return self._capacity.at_once()


class SubmititLauncher(LocalLauncher):
    """Runs jobs on this machine as they would run on a node."""

    _launch = staticmethod(launch_on_nodes)

    def _batches(self, alike: Sequence[Job], at_once: int, cores: int) -> Iterator[Batch]:
        """Each job is launched alone, since submitit would start them all together and raise at the first lost one."""
        config = self._config.logging_in(self._folder / ".submitit" / "local")
        work = partial(supervise_on_node, cores=cores, is_slurm=False)
        return (Batch([job], config, work, Fraction(1, at_once)) for job in alike)

    @contextmanager
    def run_episodes(self, tasks: Sequence[Task], timeout: float | None) -> Iterator[Evaluate]:
        count = self._episode_workers(tasks)
        with NodeWorkers(self._config, self._folder, self._session, count, tasks, timeout) as play:
            yield play


class SlurmLauncher(SubmititLauncher):
    """Submits each batch as an array. From then on the `SlurmQueue` follows its jobs, which outlive the driver."""

    def submit(self, jobs: Sequence[Job]) -> str:
        super().submit(jobs)
        return " through Slurm"

    def _batches(self, alike: Sequence[Job], at_once: int, cores: int) -> Iterator[Batch]:
        workers, n_jobs = alike[0].spec.workers, 1 if _takes_turns(alike[0]) else self._capacity.n_jobs
        cores = max(workers, self._config.cpus_per_task)
        changes = {"cpus_per_task": cores if workers > 1 else None, "array_parallelism": n_jobs}
        config = self._config.with_settings(**{key: value for key, value in changes.items() if value})
        work = partial(supervise_on_node, cores=cores, is_slurm=True)
        return (Batch(alike[at : at + _LONGEST_ARRAY], config, work) for at in range(0, len(alike), _LONGEST_ARRAY))

    def start(self, batch: Batch) -> None:
        self._submission = self._slurm.new_submission(batch.jobs)  # only one batch is submitted at a time
        super().start(batch._replace(config=batch.config.logging_in(self._submission)))

    def look_at(self, child: Child, is_ready: bool) -> Ended | None:
        """Closes Hydra's launcher once Slurm has the whole batch, since it would raise at the first lost job."""
        if len(ids := self._slurm.ids(self._submission)) != len(self._running[child].jobs):
            return super().look_at(child, is_ready)
        self.close(child)
        self._session.terminal.say(f"Slurm has {counted(len(ids), 'job')}, as {arrays(ids.values())}", "dim")
        return None

    def close(self, child: Child) -> Batch:
        batch = super().close(child)
        self._slurm.waiting |= self._slurm.ids(self._submission)
        return batch

    def _most_episode_workers(self) -> int:
        return self._capacity.n_jobs or _EPISODE_JOBS


def _takes_turns(job: Job) -> bool:
    return job.spec.env.instances == "one"


def _needs(job: Job) -> tuple[int, bool]:
    """Jobs are launched separately if they need a core for each of several workers, or if they must take turns."""
    return job.spec.workers, _takes_turns(job)
