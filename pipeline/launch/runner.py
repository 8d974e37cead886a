"""Runs jobs until each has ended or paused, wherever the launcher puts them."""

import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from pipeline.config.hydra.launcher import Launcher
from pipeline.console.progress import ProgressDisplay
from pipeline.errors import PipelineError
from pipeline.launch import warm_up
from pipeline.launch.batches import Batch, batches, logging_in, takes_turns
from pipeline.launch.capacity import Capacity
from pipeline.launch.hydra_launcher import launch
from pipeline.launch.session import Session
from pipeline.launch.slurm_queue import SlurmQueue, arrays
from pipeline.processes import Child, ready_among
from pipeline.processes.server import GRACE_SECONDS
from pipeline.records import Job
from pipeline.selection.wording.verdict import counted
from pipeline.storage import store

_POLL_SECONDS, _CLUSTER_POLL_SECONDS = 0.25, 1.0


class JobRunner:
    """Local jobs end with the driver. Those in `slurm` go on without it."""

    def __init__(self, launcher: Launcher, capacity: Capacity, folder: Path, session: Session) -> None:
        self._launcher, self._capacity, self._folder = launcher, capacity, folder
        self._session, self._terminal = session, session.terminal
        self._log = folder / "launcher.log"
        self._launches: dict[Child, tuple[Batch, Path | None]] = {}  # each with its submission's folder
        self._failure: str | None = None
        self.slurm = SlurmQueue(folder, session.terminal.warn)
        if waiting := self.slurm.waiting:
            self._terminal.say(f"Picking up {counted(len(waiting), 'job')} still in Slurm: {arrays(waiting.values())}")

    def run(self, display: ProgressDisplay) -> str | None:
        """Runs the jobs that `display` shows. If they failed for the launcher's or the cluster's sake, returns why."""
        new = [job for job in display.jobs if job not in self.slurm.waiting and not job.is_ended_or_paused]
        self._failure = None
        try:
            pending = self._prepare(new, is_announced=display.announces)
            with display:
                while pending or self._launches or not self.slurm.waiting.keys().isdisjoint(display.jobs):
                    while pending and self._has_room_for(pending[0]):
                        self._start(pending.popleft())
                    self._poll()
                    display.update()
                display.update()
        except BaseException:
            self._abandon(new)
            raise
        finally:
            if self._log.exists() and not self._log.stat().st_size:
                self._log.unlink()
        if display.jobs and display.jobs <= self.slurm.lost:
            return "all the jobs in Slurm were cancelled or lost."
        return self._failure

    def _prepare(self, jobs: list[Job], is_announced: bool) -> deque[Batch]:
        try:
            warm_up.before_launch([job.spec for job in jobs], self._session)
        except PipelineError as error:
            self._fail(jobs, error)
            return deque()
        pending = deque(batches(jobs, self._launcher, self._capacity, self._session.address))
        if pending and is_announced:
            paces = " or ".join(dict.fromkeys(str(batch.at_once) for batch in pending))
            how = " through Slurm" if self._launcher.is_slurm else f", {paces} at a time"
            self._terminal.say(f"Running {counted(len(jobs), 'job')}{how}, in {store.shown(self._folder)}")
        return pending

    def _has_room_for(self, batch: Batch) -> bool:
        if takes_turns(batch.jobs[0]) and any(map(takes_turns, self.slurm.waiting)):
            return False  # Slurm limits each array by itself
        return batch.share + sum(other.share for other, _ in self._launches.values()) <= 1

    def _start(self, batch: Batch) -> None:
        launcher, submission = batch.launcher, None
        if launcher.is_slurm:
            submission = self.slurm.new_submission(batch.jobs)
        if launcher.is_submitit:
            launcher = logging_in(submission or self._folder / ".submitit" / "local", launcher)
        child = Child(self._session.address, launch, self._log)
        self._launches[child] = batch, submission
        child.ask(launcher, [job.folder for job in batch.jobs], batch.work)

    def _poll(self) -> None:
        """Once a batch is with Slurm, its launcher is closed: it would raise at the first lost job."""
        if not self._launches:
            time.sleep(_CLUSTER_POLL_SECONDS)
        ready = ready_among(self._launches, _POLL_SECONDS) if self._launches else []
        for child, (batch, submission) in list(self._launches.items()):
            ids = self.slurm.ids(submission) if submission else {}
            if len(ids) == len(batch.jobs):
                self._close(child)
                self._terminal.say(f"Slurm has {counted(len(ids), 'job')}, as {arrays(ids.values())}", "dim")
            elif child in ready:
                try:
                    child.answer()
                    failure = PipelineError("the launcher exited, and the job has no result")
                except PipelineError as error:
                    failure = error
                self._close(child)
                self._fail(batch.jobs, failure)
        self.slurm.look()

    def _close(self, child: Child) -> None:
        child.close()
        if submission := self._launches.pop(child)[1]:
            self.slurm.waiting |= self.slurm.ids(submission)

    def _fail(self, jobs: Iterable[Job], error: PipelineError) -> None:
        for job in self._left_over(jobs):
            self._failure = f"the launch failed: {error}"
            job.end_early("failed", self._failure, log=str(error.__cause__ or ""))

    def _abandon(self, jobs: Iterable[Job]) -> None:
        for child in self._launches:
            child.hang_up()
        for child in list(self._launches):
            self._close(child)
        for job in self._left_over(jobs):
            job.end_early("interrupted")
        if waiting := self.slurm.waiting:
            self._terminal.say(f"The jobs in Slurm continue. To stop them too: scancel {arrays(waiting.values())}")

    def _left_over(self, jobs: Iterable[Job]) -> list[Job]:
        """Those that nothing is running and that have neither ended nor paused, once they have saved."""
        ours = [job for job in jobs if job not in self.slurm.waiting]
        await_release(ours)
        return [job for job in ours if not job.is_ended_or_paused]


def await_release(jobs: Iterable[Job]) -> None:
    deadline = time.monotonic() + 2 * GRACE_SECONDS
    for job in jobs:
        while store.is_claimed(job.folder) and time.monotonic() < deadline:
            time.sleep(0.05)
