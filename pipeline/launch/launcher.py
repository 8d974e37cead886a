"""The protocol of a launcher. A new launcher is a file here, and a row of `KINDS` in config/hydra/launcher.py."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

from pipeline.config.hydra.launcher import LauncherConfig
from pipeline.errors import PipelineError
from pipeline.evaluation.score_cache import Evaluate
from pipeline.launch.capacity import Capacity
from pipeline.launch.session import Session
from pipeline.launch.slurm_queue import SlurmQueue
from pipeline.records import Job
from pipeline.spec import Task

LOG = "launcher.log"  # in the sweep's folder


class Ended(NamedTuple):
    """The launcher is done with these jobs. Any that has neither ended nor paused has failed with `error`."""

    jobs: Sequence[Job]
    error: PipelineError


class Launcher(Protocol):
    """Runs a sweep's jobs and its selection's episodes. Each job's folder says how the job is doing.

    Every launcher is given the sweep's jobs in Slurm, since a resume may choose another launcher while they run.
    """

    def __init__(
        self, config: LauncherConfig, capacity: Capacity, folder: Path, session: Session, slurm: SlurmQueue
    ) -> None: ...

    def submit(self, jobs: Sequence[Job]) -> str:
        """Takes the jobs on. Returns the words that follow "Running 6 jobs" in the terminal."""

    def is_busy(self) -> bool:
        """Returns whether any submitted job still needs `poll`."""

    def poll(self) -> list[Ended]:
        """Starts the jobs for which there is room, and waits a moment for any to end."""

    def cancel(self) -> None:
        """Stops the jobs that cannot go on without the driver. Each saves its state first."""

    def run_episodes(self, tasks: Sequence[Task], timeout: float | None) -> AbstractContextManager[Evaluate]:
        """Yields a function that plays a selection's requests. `tasks` has the task of each run."""
