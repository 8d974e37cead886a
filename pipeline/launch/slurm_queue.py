"""A sweep's jobs in Slurm's queue, as any driver can find them from the sweep's folder.

Each submission has a numbered folder under `.submitit`. Its `jobs.json` is written first, and lists the jobs in
the order of the array. submitit adds a folder for each, named by its Slurm id, with the pickle that it runs.
"""

import getpass
import json
import shutil
import subprocess
import time
from collections.abc import Collection, Sequence
from pathlib import Path

from pipeline.errors import RunError, Warn
from pipeline.records import Job
from pipeline.storage import store

_LOOK_SECONDS = 10.0
_LAG_SECONDS = 60.0  # a network disk may take this long to show a result
_LOG_LINES = 20


class SlurmQueue:
    """`waiting` has the Slurm id of each job that is queued or running. It starts with an earlier driver's."""

    def __init__(self, folder: Path, warn: Warn) -> None:
        self._folder, self._home, self._warn = folder, folder / ".submitit", warn
        self.lost: set[Job] = set()
        self._missed_since: dict[Job, float] = {}
        self._next_look, self._is_failing = 0.0, False
        submitted = {job: name for place in self._submissions() for job, name in self.ids(place).items()}
        unfinished = {j: name for j, name in submitted.items() if j.folder.exists() and not j.is_ended_or_paused}
        queued = queue() if unfinished and shutil.which("squeue") else set()
        self.waiting = {job: name for job, name in unfinished.items() if name in queued}

    def _submissions(self) -> list[Path]:
        return sorted((file.parent for file in self._home.glob("*/jobs.json")), key=lambda place: int(place.name))

    def new_submission(self, jobs: Sequence[Job]) -> Path:
        place = self._home / str(max((int(each.name) for each in self._submissions()), default=0) + 1)
        store.write_text(place / "jobs.json", json.dumps([str(job.folder) for job in jobs]))
        return place

    def ids(self, place: Path) -> dict[Job, str]:
        """Returns the Slurm ids of the jobs submitted from there. A copy of a sweep gets none of the original's."""
        folders = [Path(folder) for folder in json.loads(store.read_bytes(place / "jobs.json"))]
        names = [file.parent.name for file in place.glob("*/*_submitted.pkl")]
        found = {folders[int(name.partition("_")[2] or 0)]: name for name in names}
        return {Job(folder): name for folder, name in found.items() if folder.parents[1] == self._folder}

    def look(self) -> None:
        """Forgets the jobs that have ended. One that has left the queue without a result has failed."""
        self.waiting = {job: name for job, name in self.waiting.items() if not job.is_ended_or_paused}
        if not self.waiting or (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + _LOOK_SECONDS
        try:
            queued, self._is_failing = queue(), False
        except RunError as error:
            if not self._is_failing:
                self._warn(f"{error} The sweep continues, and will ask again.")
            self._is_failing = True
            return
        gone = [job for job, name in self.waiting.items() if name not in queued]
        self._missed_since = {job: self._missed_since.get(job, now) for job in gone}
        for job in gone:
            if now - self._missed_since[job] >= _LAG_SECONDS:
                self.lost.add(job)
                self._give_up(job, self.waiting.pop(job))

    def _give_up(self, job: Job, name: str) -> None:
        logs = sorted(self._home.glob(f"*/{name}/*_log.*"))
        lines = [
            line for log in logs for line in store.read_bytes(log).decode(errors="replace").splitlines()[-_LOG_LINES:]
        ]
        cause = "It may have been cancelled, or run out of memory" if logs else "It may never have started"
        job.end_early("failed", f"Slurm's job {name} ended without a result. {cause}.", log="\n".join(lines))


def arrays(names: Collection[str]) -> str:
    """Returns these Slurm jobs as `scancel` takes them."""
    return " ".join(sorted({name.partition("_")[0] for name in names}))


def queue() -> set[str]:
    """Returns the ids of the user's jobs. Unlike the sacct that submitit asks, squeue needs no accounting database."""
    command = ["squeue", "--noheader", "--all", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    try:
        return set(subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.split())
    except (OSError, subprocess.SubprocessError) as error:
        cause = str(getattr(error, "stderr", None) or error).strip().rpartition("\n")[2].rstrip(".")
        raise RunError(f"Slurm cannot be asked which jobs are still running: {cause}.") from None
