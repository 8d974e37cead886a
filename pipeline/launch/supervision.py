"""What a launcher's worker does with one job."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from pipeline.errors import PipelineError, RunError, Stopped
from pipeline.processes import Child, ForkServer, deferred, nearest_server
from pipeline.records import Job, Progress
from pipeline.storage import locks

_WAIT_FOR_SLURM_SECONDS = 120


def supervise(job: Job, address: str, cores: int) -> None:
    """Runs a job in a child of its own. However that ends, the job's folder says so."""
    timeout = job.spec.train.timeout
    job.report_progress(Progress())
    try:
        with Child(address, deferred("pipeline.training.job:run_job"), job.log_file) as child:
            child.ask(job, cores)
            if not child.ready(timeout):
                raise RunError(f"it was stopped after train.timeout, {timeout:g} seconds. Resume with a higher one.")
            child.answer()
    except PipelineError as error:
        trace = str(error.__cause__ or "")
        job.end_early("interrupted" if isinstance(error, Stopped) else "failed", str(error), trace)


def supervise_here(job: Job, cores: int) -> None:
    """Does the same in a child of a fork server, through that server."""
    with nearest_server([]) as address:
        supervise(job, address, cores)


@contextmanager
def server_on_node() -> Iterator[ForkServer]:
    """submitit's SIGUSR2 is blocked for good, in the server and its children."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
    with ForkServer() as server:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR2])
        yield server


class _Terminated(BaseException):
    """SIGTERM has come."""


def supervise_on_node(job: Job, cores: int, is_slurm: bool) -> None:
    """Runs a job under submitit, with a fork server of its own. Each start continues from what the last one saved.

    A signal makes the job save, and leaves it without a result: whether it runs again is for Slurm to say. Ahead
    of the time limit that signal is SIGUSR2, on which submitit has the job requeued, and exits.
    """

    def terminate(*_: object) -> NoReturn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise _Terminated

    while not (job.is_ended_or_paused or _is_running(job)):
        try:
            signal.signal(signal.SIGTERM, terminate)
            job.reopen()
            with server_on_node() as server:
                supervise(job, server.address, cores)
            return
        except _Terminated:
            if not is_slurm:
                return
            time.sleep(_WAIT_FOR_SLURM_SECONDS)  # a job that exits now may count as complete, and not be requeued


def _is_running(job: Job) -> bool:
    """A job that is requeued after its node has died must first wait for that node's lease to run out."""
    with locks.claim(job.folder) as is_free:
        return not is_free or job.is_ended_or_paused
