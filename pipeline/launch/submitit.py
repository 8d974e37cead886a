"""The launchers that go through submitit: on this machine, and on Slurm."""

import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path

from pipeline.errors import RunError
from pipeline.evaluation.score_cache import Evaluate
from pipeline.launch.capacity import cores_for_each
from pipeline.launch.evaluation import CLOSE_SECONDS, NodeWorkers
from pipeline.launch.hydra_launcher import launch_on_nodes, logging_in
from pipeline.launch.launcher import Ended
from pipeline.launch.local import Batch, LocalLauncher, episode_workers, takes_turns
from pipeline.launch.slurm_queue import arrays, queue
from pipeline.launch.supervision import supervise_on_node
from pipeline.processes import Child
from pipeline.records import Job
from pipeline.selection.wording.verdict import counted
from pipeline.spec import Task

_LOOK_SECONDS = 10.0
_LONGEST_ARRAY = 1000  # what Slurm allows by default
_EPISODE_JOBS = 8  # in Slurm, unless `n_jobs` is set


class SubmititLauncher(LocalLauncher):
    """Runs jobs on this machine as they would run on a node."""

    _launch = staticmethod(launch_on_nodes)

    def _batches(self, alike: Sequence[Job], at_once: int) -> Iterator[Batch]:
        """Each job is launched alone, since submitit would start them all together and raise at the first lost one."""
        config = logging_in(self._folder / ".submitit" / "local", self._config)
        work = partial(supervise_on_node, cores=cores_for_each(at_once), is_slurm=False)
        return (Batch([job], config, work, Fraction(1, at_once)) for job in alike)

    def run_episodes(self, tasks: Sequence[Task], timeout: float | None) -> AbstractContextManager[Evaluate]:
        count = episode_workers(tasks, self._capacity.at_once())
        return NodeWorkers(self._config, self._folder, self._session, count, tasks, timeout)


class SlurmLauncher(SubmititLauncher):
    """Submits each batch as an array. From then on the `SlurmQueue` follows its jobs, which outlive the driver."""

    def submit(self, jobs: Sequence[Job]) -> str:
        super().submit(jobs)
        return " through Slurm"

    def _batches(self, alike: Sequence[Job], at_once: int) -> Iterator[Batch]:
        workers, n_jobs = alike[0].spec.workers, 1 if takes_turns(alike[0]) else self._capacity.n_jobs
        cores = max(workers, self._config.cpus_per_task)
        changes = {"cpus_per_task": cores if workers > 1 else None, "array_parallelism": n_jobs}
        config = self._config.with_settings(**{key: value for key, value in changes.items() if value})
        work = partial(supervise_on_node, cores=cores, is_slurm=True)
        return (Batch(alike[at : at + _LONGEST_ARRAY], config, work) for at in range(0, len(alike), _LONGEST_ARRAY))

    def _start(self, batch: Batch) -> None:
        self._submission: Path = self._slurm.new_submission(batch.jobs)  # only one batch is submitted at a time
        super()._start(replace(batch, config=logging_in(self._submission, batch.config)))

    def _look_at(self, child: Child, is_ready: bool) -> Ended | None:
        """Closes Hydra's launcher once Slurm has the whole batch, since it would raise at the first lost job."""
        if len(ids := self._slurm.ids(self._submission)) != len(self._running[child].jobs):
            return super()._look_at(child, is_ready)
        self._close(child)
        self._session.terminal.say(f"Slurm has {counted(len(ids), 'job')}, as {arrays(ids.values())}", "dim")
        return None

    def _close(self, child: Child) -> Batch:
        batch = super()._close(child)
        self._slurm.waiting |= self._slurm.ids(self._submission)
        return batch

    def run_episodes(self, tasks: Sequence[Task], timeout: float | None) -> AbstractContextManager[Evaluate]:
        count = episode_workers(tasks, self._capacity.n_jobs or _EPISODE_JOBS)
        return _SlurmWorkers(self._config, self._folder, self._session, count, tasks, timeout)


class _SlurmWorkers(NodeWorkers):
    """Slurm's queue says whether any worker is left. A lost worker leaves its requests to the others."""

    _next_look = 0.0

    def _ids(self) -> set[str]:
        return {file.parent.name for file in self._place.glob("*/*_submitted.pkl")}

    def _fault(self, child: Child) -> str | None:
        if len(ids := self._ids()) != self._count:
            return super()._fault(child)
        if time.monotonic() >= self._next_look:
            if not self._next_look:
                self._session.terminal.say(f"Slurm has the selection, as {arrays(ids)}", "dim")
            self._next_look = time.monotonic() + _LOOK_SECONDS
            with suppress(RunError):  # it will be asked again
                return None if ids & queue() else "they were cancelled or lost"
        return None

    def _dismiss(self, child: Child) -> None:
        if ids := self._ids():
            with suppress(OSError, subprocess.SubprocessError):
                subprocess.run(["scancel", "--state=PENDING", *ids], capture_output=True, timeout=CLOSE_SECONDS)
