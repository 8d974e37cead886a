"""Copies a sweep's folder into MLflow while it runs: a parent run, and a child run for each job."""

import shlex
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.records import Job, Selection, SweepRecord, TaskSelection
from pipeline.tracking import values
from pipeline.tracking.connection import FOLDER, HOST, JOB, SWEEP, TRIAL, Connection, cause
from pipeline.tracking.job_run import JobRun, upload
from pipeline.tracking.registry import register

_SYNC_SECONDS = 2.0
_PATIENCE_WHEN_INTERRUPTED = 15.0


class Mirror:
    """It works in a thread of its own, so a slow or absent server holds up nothing else.

    Runs that MLflow has of this sweep are taken up where they were left. Set `selection` before leaving the block.
    """

    def __init__(self, connection: Connection, folder: Path, record: SweepRecord, warn: Callable[[str], None]) -> None:
        self.selection: Selection | None = None
        self.news: list[str] = []  # what the registry made of the winners
        self.is_complete = False
        self._connection, self._client = connection, connection.client
        self._folder, self._record, self._warn = folder, record, warn
        self._labels: dict[Job, str] = {}
        self._ours = f"tags.`{SWEEP}` = '{record.id}'"
        self._known: dict[str | None, Any] | None = None  # runs by job name, with the parent under None
        self._parent: Any = None
        self._children: dict[Job, JobRun] = {}
        self._is_failing = False
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._work, name="mlflow-mirror", daemon=True)

    def __enter__(self) -> "Mirror":
        self._thread.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._ending.set()
        self._thread.join(_PATIENCE_WHEN_INTERRUPTED if error else None)

    def follow(self, labels: Mapping[Job, str]) -> None:
        """Adds jobs, each with its config's label."""
        self._labels = {**self._labels, **labels}  # a new dict, as the thread may be going through the old

    def _work(self) -> None:
        while not self._ending.is_set():
            self._attempt(self._sync)
            self._ending.wait(_SYNC_SECONDS)
        self.is_complete = self._attempt(self._finish) or self._attempt(self._finish)
        if not self.is_complete:
            with suppress(Exception):  # the fault may be the folder's, not MLflow's
                for run in self._connection.runs(f"{self._ours} AND attributes.status = 'RUNNING'"):
                    self._client.set_terminated(run.info.run_id, "KILLED")

    def _attempt(self, step: Callable[[], None]) -> bool:
        try:
            if self._known is None:
                self._known = {run.data.tags.get(JOB): run for run in self._connection.runs(self._ours)}
            step()
            self._is_failing = False
        except Exception as error:
            if not self._is_failing:
                self._warn(f"MLflow cannot be updated: {cause(error)} The sweep goes on, and will try again.")
            # A run may have been made by the very call that seemed to fail, or deleted by the user.
            self._is_failing, self._known, self._parent, self._children = True, None, None, {}
        return not self._is_failing

    def _sync(self) -> None:
        command = shlex.join(["python", "-m", "pipeline", *self._record.command])
        self._parent = self._parent or self._open(None, self._folder.name, {"command": command}, is_over=False)
        for job, label in self._labels.items():
            if job not in self._children and (job.progress or job.log_file.exists()):
                tags = {JOB: job.name, "config": label, "mlflow.parentRunId": self._parent.info.run_id}
                tags |= {TRIAL: "true"} if job.folder.parent.name == "trials" else {}
                run = self._open(job.name, f"{label} seed={job.spec.seed}", tags, job.is_over)
                self._children[job] = JobRun(self._client, run.info.run_id, job, run.data.params)
                self._children[job].is_closed = run.info.status == "FINISHED" and job.is_over
            if (child := self._children.get(job)) and not child.is_closed:
                child.sync()

    def _open(self, key: str | None, name: str, own_tags: Mapping[str, Any], is_over: bool) -> Any:
        """The run as it was found, or a new one."""
        place = {SWEEP: self._record.id, FOLDER: str(self._folder), HOST: socket.gethostname()}
        tags = values.tags({**place, **own_tags, "mlflow.runName": name[:240]})
        if (run := (self._known or {}).get(key)) is None:
            return self._client.create_run(self._connection.experiment_id, tags={t.key: t.value for t in tags})
        run_id = run.info.run_id
        if changed := [tag for tag in tags if run.data.tags.get(tag.key) != tag.value]:
            self._client.log_batch(run_id, tags=changed)
        if not (is_over and run.info.status == "FINISHED"):
            self._client.update_run(run_id, status="RUNNING")
        for outdated in (
            tag for tag in run.data.tags if tag.startswith(("error", "status", "winner", "winning_checkpoint"))
        ):
            self._client.delete_tag(run_id, outdated)
        return run

    def _finish(self) -> None:
        self._sync()
        parent, selection = self._parent.info.run_id, self.selection
        for path in self._folder.glob("*"):
            if path.name not in ("jobs", "trials") and not path.name.startswith("."):
                upload(self._client, parent, path, self._folder)
        for task in selection.tasks if selection else ():
            self._log_winner(task, suffix="" if selection and len(selection.tasks) == 1 else f"/{task.name}")
        self.news = [self._register(parent, task) for task in (selection.tasks if selection else ())]
        status = "KILLED" if selection is None else "FINISHED" if selection.tasks else "FAILED"
        self._client.set_terminated(parent, status)

    def _register(self, parent: str, task: TaskSelection) -> str:
        """A server may have no registry, or keep it from this user. The runs are closed all the same."""
        try:
            return f"Registry: {register(self._client, parent, task, self._folder)}"
        except Exception as error:
            return f"Warning: the winner on {task.name} could not be registered: {cause(error)}"

    def _log_winner(self, task: TaskSelection, suffix: str) -> None:
        best, logged = task.best, self._parent.data.metrics
        scores = {f"best_test_mean{suffix}": best.test_mean, f"random_mean{suffix}": task.random_mean}
        points = values.metrics(scores, time.time(), step=len(self._labels))  # a sweep can gain jobs
        points = [point for point in points if logged.get(point.key) != point.value]
        tags = values.tags({f"verdict{suffix}": task.verdict, f"best{suffix}": best.source})
        self._client.log_batch(self._parent.info.run_id, metrics=points, tags=tags)
        if child := self._children.get(Job(self._folder / "jobs" / best.job)):
            marks = {"winner": "true", f"winning_checkpoint{suffix}": f"checkpoints/{best.step}"}
            self._client.log_batch(child.run_id, tags=values.tags(marks))
