"""Copies a sweep's folder into MLflow while it runs: a parent run, and a child run for each job.

What the user has done there stays: their tags, the names that they gave, and the runs that they deleted.
"""

import json
import shlex
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.errors import RunError, Warn
from pipeline.records import REPLACED, Job, Selection, SweepRecord, TaskSelection
from pipeline.storage import store
from pipeline.tracking import appearance, event_files, values
from pipeline.tracking.appearance import DESCRIPTION, NAME
from pipeline.tracking.job_run import JobRun, start_time
from pipeline.tracking.stores.connection import FOLDER, HOST, JOB, SWEEP, TRIAL, Connection, cause
from pipeline.tracking.uploads import Uploads

_SYNC_SECONDS = 2.0
_TIMEOUT_WHEN_INTERRUPTED = 15.0
_UPLOAD_TIMEOUT, _LAST_UPLOAD_TIMEOUT = 2.0, 30.0  # seconds that failing uploads may take of one pass
_NOT_UPLOADED = ("jobs", "trials", REPLACED, event_files.FOLDER)
_SET = "pipeline.appearance"  # the tags as they were last set, by which a user's edit is known
_DESCRIBED = "pipeline.described"  # the same for a description, as its hash


class MlflowMirror:
    """The mirror works in a thread of its own, so a slow or absent server holds up nothing else.

    Runs that MLflow has of this sweep are taken up where they were left. Before leaving the block, set `selection`,
    and `overall` to the sentences that open a suite's description.
    """

    def __init__(self, connection: Connection, folder: Path, record: SweepRecord, warn: Warn) -> None:
        self.selection: Selection | None = None
        self.overall = ""
        self.is_complete = False
        self._connection, self._client = connection, connection.client
        self._folder, self._record, self._warn = folder, record, warn
        self._jobs: dict[Job, tuple[str, bool]] = {}  # each with its label, and whether it was over already
        self._known: dict[str | None, Any] = {}  # runs by job name, with the parent under None
        self._parent: Any = None
        self._labels: dict[str, str] = {}  # by config key
        self._children: dict[Job, JobRun] = {}
        self._warned: set[str] = set()
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._work, name="mlflow-mirror", daemon=True)

    def __enter__(self) -> "MlflowMirror":
        self._thread.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._ending.set()
        self._thread.join(_TIMEOUT_WHEN_INTERRUPTED if error else None)

    @property
    def run_id(self) -> str:
        """Returns the id of the sweep's own run after the block, or raises `RunError` if that run cannot be used."""
        if self._parent is None:
            raise RunError("MLflow could not be reached.")
        if self._parent.info.lifecycle_stage != "active":
            raise RunError(f"the sweep's run is deleted. `mlflow runs restore` takes {self._parent.info.run_id}.")
        return self._parent.info.run_id

    def send_selection(self) -> None:
        """Uploads `selection.json` again, after the block has ended."""
        with suppress(RunError):
            uploads = Uploads(self._client, self.run_id, self._folder)
            uploads.send([Selection.file(self._folder)], _LAST_UPLOAD_TIMEOUT)
            self.is_complete &= self._has_sent(uploads)

    def follow(self, labels: Mapping[Job, str]) -> None:
        """Adds jobs, each with its config's label, before they are launched."""
        added = {job: (label, job.is_over) for job, label in labels.items()}
        methods = {job.spec.config_key: label.partition(" id=")[0] for job, label in labels.items()}  # as on every env
        self._labels = self._labels | dict(sorted(methods.items(), key=lambda item: item[1]))
        self._jobs = added | self._jobs  # a new dict, as the thread may be going through the old

    def _work(self) -> None:
        while not self._ending.is_set():
            self._attempt(lambda: self._sync(_UPLOAD_TIMEOUT))
            self._ending.wait(_SYNC_SECONDS)
        self.is_complete = self._attempt(self._finish) or self._attempt(self._finish)
        with suppress(Exception):  # a job that has no result, or a fault that is the folder's and not MLflow's
            for run in self._connection.runs_of(self._record.id):
                if run.info.status == "RUNNING" and run.info.lifecycle_stage == "active":
                    self._client.set_terminated(run.info.run_id, "KILLED")

    def _attempt(self, step: Callable[[], bool]) -> bool:
        try:
            return step()
        except Exception as error:
            self._warn_once("store", f"MLflow cannot be updated: {cause(error)}")
            self._parent = None  # a run may have been made by the very call that seemed to fail
            return False

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            self._warn(f"{message} The sweep continues, and will try again.")

    def _look_up(self) -> None:
        self._known = {run.data.tags.get(JOB): run for run in self._connection.runs_of(self._record.id)}

    def _sync(self, timeout: float) -> bool:
        """Sends every job's metrics and then its artifacts, and returns whether everything was sent."""
        if self._parent is None:
            self._look_up()
            self._parent = self._open_parent()
        is_sent = self._for_each_run(JobRun.send_metrics)
        for child in sorted(self._children.values(), key=lambda each: bool(each.uploads.failed)):
            child.send_artifacts(timeout)
            timeout -= child.uploads.seconds_lost
            is_sent &= self._has_sent(child.uploads)
        return self._for_each_run(JobRun.close_if_ended) and is_sent

    def _has_sent(self, uploads: Uploads) -> bool:
        for path, error in uploads.failed.items():
            self._warn_once("artifacts", f"{store.shown(path)} cannot be uploaded to MLflow: {cause(error)}")
        return not uploads.failed

    def _for_each_run(self, step: Callable[[JobRun], None]) -> bool:
        """A fault of one run holds up no other. If it is the store's, looking the runs up again raises too."""
        is_done = True
        for job, (label, was_over) in self._jobs.items():
            try:
                if job not in self._children and (job.progress or job.log_file.exists() or job.checkpoints):
                    self._children[job] = JobRun(self._client, self._open_child(job, label), job, was_over)
                if job in self._children:
                    step(self._children[job])
            except Exception as error:
                self._children.pop(job, None)
                self._look_up()
                if (run := self._known.get(job.name)) is None or run.info.lifecycle_stage == "active":
                    self._warn_once("run", f"MLflow cannot be updated for {job.name}: {cause(error)}")
                    is_done = False
        return is_done

    def _open_parent(self) -> Any:
        tags = {"command": shlex.join(["python", "-m", "pipeline", *self._record.command])}
        if (run := self._known.get(None)) is None:
            return self._create({**tags, NAME: self._folder.name})
        old_name = Path(run.data.tags.get(FOLDER, "")).name
        self._update(run, tags | _unless_edited(run, {NAME: old_name}, {NAME: self._folder.name}))
        if run.info.lifecycle_stage == "active":
            self._client.update_run(run.info.run_id, status="RUNNING")
        return run

    def _open_child(self, job: Job, label: str) -> Any:
        tasks = self.selection.tasks if self.selection else ()
        colour = appearance.run_colour(job.spec.config_key, self._labels, tasks)
        looks = appearance.job_tags(job.spec, label, colour, self._record.first_command)
        own = {_SET: json.dumps(looks)}
        if (run := self._known.get(job.name)) is None:
            tags = {JOB: job.name, "mlflow.parentRunId": self._parent.info.run_id, **own, **looks}
            return self._create(tags | ({TRIAL: "true"} if job.is_trial else {}), start_time(job))
        released = {NAME: run.info.run_name, "config": run.info.run_name.rpartition(" seed=")[0]}
        is_as_released = run.data.tags.get("config") == released["config"]
        old = json.loads(run.data.tags[_SET]) if _SET in run.data.tags else released if is_as_released else {}
        self._update(run, own | _unless_edited(run, old, looks))
        return run

    def _place(self) -> dict[str, str]:
        return {SWEEP: self._record.id, FOLDER: str(self._folder), HOST: socket.gethostname()}

    def _create(self, tags: Mapping[str, str], started: int | None = None) -> Any:
        fitted = {tag.key: tag.value for tag in values.tags({**self._place(), **tags})}
        return self._client.create_run(self._connection.experiment_id, started, fitted)

    def _update(self, run: Any, tags: Mapping[str, str]) -> None:
        changed = [tag for tag in values.tags({**self._place(), **tags}) if run.data.tags.get(tag.key) != tag.value]
        if changed and run.info.lifecycle_stage == "active":
            self._client.log_batch(run.info.run_id, tags=changed)

    def _finish(self) -> bool:
        is_sent, selection = self._sync(_LAST_UPLOAD_TIMEOUT), self.selection
        parent, tasks = self._parent.info.run_id, selection.tasks if selection else ()
        suffixes = {task.name: f"/{task.name}" if len(tasks) > 1 else "" for task in tasks}
        if selection:
            self._look_up()
            for job in self._children:  # each takes the report's colour, if its own was another
                self._open_child(job, self._jobs[job][0])
            marks = [(t.best.job, f"winning_checkpoint{suffixes[t.name]}", f"checkpoints/{t.best.step}") for t in tasks]
            is_sent &= self._for_each_run(lambda child: child.mark_winner(marks))
        if self._parent.info.lifecycle_stage != "active":
            return is_sent
        uploads = Uploads(self._client, parent, self._folder)
        files = (path for path in self._folder.glob("[!.]*") if path.name not in _NOT_UPLOADED)
        uploads.send(files, _LAST_UPLOAD_TIMEOUT)
        for task in tasks:
            self._log_winner(task, suffixes[task.name])
        if selection:
            self._describe(selection)
        self._client.set_terminated(parent, "KILLED" if selection is None else "FINISHED" if tasks else "FAILED")
        return self._has_sent(uploads) and is_sent

    def _describe(self, selection: Selection) -> None:
        """Writes the parent run's description, unless the user has written one of their own."""
        run = self._client.get_run(self._parent.info.run_id)
        present = run.data.tags.get(DESCRIPTION)
        if present is None or store.sha256(present.encode()) == run.data.tags.get(_DESCRIBED):
            link = f"#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}/artifacts/report.html"
            text = values.text(appearance.description(selection, self.overall, link))
            self._update(run, {DESCRIPTION: text, _DESCRIBED: store.sha256(text.encode())})

    def _log_winner(self, task: TaskSelection, suffix: str) -> None:
        best, logged = task.best, self._parent.data.metrics
        scores = {f"best_test_mean{suffix}": best.test_mean, f"random_mean{suffix}": task.random_mean}
        points = values.metrics(scores, time.time(), step=len(self._jobs))  # a sweep can gain jobs
        points = [point for point in points if logged.get(point.key) != point.value]
        tags = values.tags({f"verdict{suffix}": task.verdict, f"best{suffix}": best.source})
        self._client.log_batch(self._parent.info.run_id, metrics=points, tags=tags)


def _unless_edited(run: Any, old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str]:
    """Returns the `new` values of the tags that still have the `old` ones, or that are new."""
    expected = {key: values.text(value) for key, value in old.items()}
    return {key: value for key, value in new.items() if run.data.tags.get(key) == expected.get(key)}
