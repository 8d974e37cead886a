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
from pipeline.tracking.connection import FOLDER, HOST, JOB, SWEEP, Connection, cause
from pipeline.tracking.job_run import JobRun, upload
from pipeline.tracking.registry import register

_SYNC_SECONDS = 2.0
_PATIENCE_WHEN_INTERRUPTED = 15.0


class Mirror:
    """It works in a thread of its own, so a slow or absent server holds up nothing else.

    `labels` has each job with its config's label. Set `selection` before leaving the block.
    """

    def __init__(
        self,
        connection: Connection,
        folder: Path,
        record: SweepRecord,
        labels: Mapping[Job, str],
        warn: Callable[[str], None],
    ) -> None:
        self.selection: Selection | None = None
        self.news: list[str] = []  # what the registry made of the winners
        self._connection, self._client = connection, connection.client
        self._folder, self._record, self._labels, self._warn = folder, record, labels, warn
        self._run_ids: dict[str | None, str] = {}  # by job name, with the parent's under None
        self._children: dict[Job, JobRun] = {}
        self._ours = f"tags.`{SWEEP}` = '{record.id}'"
        self._fault: str | None = None
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._work, name="mlflow-mirror", daemon=True)

    def __enter__(self) -> "Mirror":
        self._thread.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._ending.set()
        self._thread.join(_PATIENCE_WHEN_INTERRUPTED if error else None)
        if self._fault or self._thread.is_alive():
            self._warn(f"MLflow lacks part of this sweep. {self._fault or ''}")

    def _work(self) -> None:
        while not self._ending.is_set():
            self._attempt(self._sync)
            self._ending.wait(_SYNC_SECONDS)
        self._attempt(self._finish)
        if self._fault:
            self._attempt(self._finish)
        if self._fault:
            with suppress(Exception):  # the fault may be the folder's, not MLflow's
                for run in self._connection.runs(f"{self._ours} AND attributes.status = 'RUNNING'"):
                    self._client.set_terminated(run.info.run_id, "KILLED")

    def _attempt(self, step: Callable[[], None]) -> None:
        try:
            if self._fault:  # a run may have been made by the very call that seemed to fail
                found = self._connection.runs(self._ours)
                self._run_ids |= {run.data.tags.get(JOB): run.info.run_id for run in found}
            step()
            self._fault = None
        except Exception as error:
            if not self._fault and not self._ending.is_set():
                self._warn(f"MLflow cannot be updated: {cause(error)} The sweep goes on, and will try again.")
            self._fault = cause(error)

    def _sync(self) -> None:
        parent = self._parent_id()
        for job, label in self._labels.items():
            if job not in self._children and (job.progress or job.log_file.exists()):
                tags = {JOB: job.name, "config": label, "mlflow.parentRunId": parent}
                run_id = self._run_id(job.name, f"{label} seed={job.spec.seed}", tags)
                self._children[job] = JobRun(self._client, run_id, job)
            child = self._children.get(job)
            if child and not child.is_closed:
                self._sync_child(child)

    def _sync_child(self, child: JobRun) -> None:
        """A run that the user deletes in the UI takes no more data, and must not hold up the others."""
        try:
            child.sync()
        except Exception:
            if self._client.get_run(child.run_id).info.lifecycle_stage == "active":
                raise
            del self._run_ids[next(name for name, own in self._run_ids.items() if own == child.run_id)]
            child.is_closed = True

    def _parent_id(self) -> str:
        command = shlex.join(["python", "-m", "pipeline", *self._record.command])
        return self._run_id(None, self._folder.name, {"command": command})

    def _run_id(self, key: str | None, name: str, own_tags: Mapping[str, Any]) -> str:
        if key not in self._run_ids:
            place = {SWEEP: self._record.id, FOLDER: str(self._folder), HOST: socket.gethostname()}
            tags = {tag.key: tag.value for tag in values.tags({**place, **own_tags})}
            run = self._client.create_run(self._connection.experiment_id, tags=tags, run_name=name[:240])
            self._run_ids[key] = run.info.run_id
        return self._run_ids[key]

    def _finish(self) -> None:
        self._sync()
        parent, selection = self._parent_id(), self.selection
        for path in self._folder.glob("*"):
            if path.name != "jobs" and not path.name.startswith("."):
                upload(self._client, parent, path, self._folder)
        if selection:
            self._log_winners(parent, selection)
            self.news = [self._register(parent, task) for task in selection.tasks]
        status = "KILLED" if selection is None else "FINISHED" if selection.tasks else "FAILED"
        self._client.set_terminated(parent, status)

    def _register(self, parent: str, task: TaskSelection) -> str:
        """A server may have no registry, or keep it from this user. The runs are closed all the same."""
        try:
            return f"Registry: {register(self._client, parent, task, self._folder)}"
        except Exception as error:
            return f"Warning: the winner on {task.name} could not be registered: {cause(error)}"

    def _log_winners(self, parent: str, selection: Selection) -> None:
        for task in selection.tasks:
            best = task.best
            own = "" if len(selection.tasks) == 1 else f"/{task.name}"
            scores = {f"best_test_mean{own}": best.test_mean, f"random_mean{own}": task.random_mean}
            tags = {f"verdict{own}": task.verdict, f"best{own}": best.source}
            self._client.log_batch(parent, metrics=values.metrics(scores, time.time()), tags=values.tags(tags))
            if run_id := self._run_ids.get(best.job):
                marks = {"winner": "true", f"winning_checkpoint{own}": f"checkpoints/{best.step}"}
                self._client.log_batch(run_id, tags=values.tags(marks))
