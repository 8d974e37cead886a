"""Runs jobs until each has ended or paused, wherever the launcher puts them."""

import pkgutil
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

from pipeline.config.hydra.launcher import LauncherConfig
from pipeline.console.progress import ProgressDisplay
from pipeline.errors import PipelineError
from pipeline.evaluation.score_cache import Evaluate
from pipeline.launch import warm_up
from pipeline.launch.capacity import Capacity
from pipeline.launch.session import Session
from pipeline.launch.slurm_queue import SlurmQueue, arrays
from pipeline.processes.server import GRACE_SECONDS
from pipeline.records import Job
from pipeline.selection.wording.numbers import counted
from pipeline.spec import Task
from pipeline.storage import locks, store

LOG = "launcher.log"  # in the sweep's folder
Ended = tuple[Sequence[Job], PipelineError]  # jobs that a launcher is done with, and the error of any without a result


class Launcher(Protocol):
    """Runs jobs and a selection's episodes. `JobRunner` builds the class that a row of `KINDS` names."""

    def submit(self, jobs: Sequence[Job]) -> str:
        """Takes the jobs on. Returns the words that follow "Running 6 jobs" in the terminal."""

    def is_busy(self) -> bool:
        """Returns whether any submitted job still needs `poll`."""

    def poll(self) -> list[Ended]:
        """Starts the jobs for which there is room, and waits a moment for any to end."""

    def cancel(self) -> None:
        """Stops the jobs that cannot go on without the driver."""

    def run_episodes(self, tasks: Sequence[Task], timeout: float | None) -> AbstractContextManager[Evaluate]:
        """Yields a function that plays a selection's requests. `tasks` has the task of each run."""


class JobRunner:
    """Local jobs end with the driver. Those in `slurm` go on without it, also if it now has another launcher."""

    def __init__(self, config: LauncherConfig, capacity: Capacity, folder: Path, session: Session) -> None:
        self._folder, self._session, self._terminal = folder, session, session.terminal
        self._failure: str | None = None
        self.slurm = SlurmQueue(folder, session.terminal.warn)
        implementation = pkgutil.resolve_name(config.kind.implementation)
        self._launcher: Launcher = implementation(config, capacity, folder, session, self.slurm)
        if waiting := self.slurm.waiting:
            self._terminal.say(f"Picking up {counted(len(waiting), 'job')} still in Slurm: {arrays(waiting.values())}")

    def run(self, display: ProgressDisplay) -> str | None:
        """Runs the jobs that `display` shows. If they failed for the launcher's or the cluster's sake, returns why."""
        new = [job for job in display.jobs if job not in self.slurm.waiting and not job.is_ended_or_paused]
        self._failure = None
        try:
            self._submit(new, is_announced=display.announces)
            with display:
                while self._launcher.is_busy() or not self.slurm.waiting.keys().isdisjoint(display.jobs):
                    for jobs, error in self._launcher.poll():
                        self._fail(jobs, error)
                    warm_up.while_jobs_start()
                    self.slurm.look()
                    display.update()
                display.update()
        except BaseException:
            self._abandon(new)
            raise
        finally:
            if (log := self._folder / LOG).exists() and not log.stat().st_size:
                log.unlink()
        if display.jobs and display.jobs <= self.slurm.lost:
            return "all the jobs in Slurm were cancelled or lost."
        return self._failure

    @contextmanager
    def evaluating(self, tasks: Sequence[Task], timeout: float | None) -> Iterator[Evaluate]:
        """Yields a function that has a selection's episodes played where the jobs run, and counts them."""
        with self._launcher.run_episodes(tasks, timeout) as play, self._terminal.counting(play) as counted_play:
            yield counted_play

    def _submit(self, jobs: list[Job], is_announced: bool) -> None:
        try:
            warm_up.before_launch([job.spec for job in jobs], self._session)
        except PipelineError as error:
            self._fail(jobs, error)
            return
        how = self._launcher.submit(jobs)
        if jobs and is_announced:
            self._terminal.say(f"Running {counted(len(jobs), 'job')}{how}, in {store.shown(self._folder)}")

    def _fail(self, jobs: Iterable[Job], error: PipelineError) -> None:
        for job in self._left_over(jobs):
            self._failure = f"the launch failed: {error}"
            job.end_early("failed", self._failure, log=str(error.__cause__ or ""))

    def _abandon(self, jobs: Iterable[Job]) -> None:
        self._launcher.cancel()
        for job in self._left_over(jobs):
            job.end_early("interrupted")
        if waiting := self.slurm.waiting:
            self._terminal.say(f"The jobs in Slurm continue. To stop them too: scancel {arrays(waiting.values())}")

    def _left_over(self, jobs: Iterable[Job]) -> list[Job]:
        """Returns the jobs that nothing is running and that have neither ended nor paused, once they have saved."""
        ours = [job for job in jobs if job not in self.slurm.waiting]
        await_release(ours)
        return [job for job in ours if not job.is_ended_or_paused]


def await_release(jobs: Iterable[Job]) -> None:
    deadline = time.monotonic() + 2 * GRACE_SECONDS
    for job in jobs:
        while locks.is_claimed(job.folder) and time.monotonic() < deadline:
            time.sleep(0.05)
