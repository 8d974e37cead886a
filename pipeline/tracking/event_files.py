"""Copies each job's curves into an event file while the sweep runs, if `tracking.tensorboard` is set."""

import io
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pipeline.errors import Warn
from pipeline.records import Job
from pipeline.spec import SweepSpec
from pipeline.storage import store
from pipeline.usercode.extras import require

FOLDER = "tensorboard"
_NAME = "events.out.tfevents.pipeline"
_SYNC_SECONDS = 2.0


def require_tensorboard(sweep: SweepSpec) -> None:
    if sweep.tracking.tensorboard:
        require("tensorboard", "tracking.tensorboard")


class EventFiles:
    """Each command compares the event files with the jobs' folders, so a resume neither repeats a point nor loses one.

    It appends to a file that is right so far, since a running TensorBoard never reads a file again from its start.
    """

    def __init__(self, sweep: Path, is_on: bool, warn: Warn) -> None:
        self._folder, self._is_on, self._warn = sweep / FOLDER, is_on, warn
        self._labels: dict[Job, str] = {}
        self._offsets: dict[Job, int] = {}
        self._files: dict[Job, Path] = {}
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._work, name="event-files", daemon=True)

    def __enter__(self) -> "EventFiles":
        if self._is_on:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        if self._is_on:
            self._thread.join()

    def follow(self, labels: Mapping[Job, str]) -> None:
        self._labels = {**labels, **self._labels}  # a new dict, as the thread may be going through the old

    def _work(self) -> None:
        is_last = False
        try:
            while not is_last:
                is_last = self._ending.wait(_SYNC_SECONDS)
                for job, label in self._labels.items():
                    self._append(job, label)
            self._remove_others(f"*/*/{_NAME}*")  # of jobs that have left the sweep
        except (OSError, ImportError) as error:
            self._warn(
                f"the event files cannot be written: {error}. The sweep continues, and resume writes them again."
            )

    def _append(self, job: Job, label: str) -> None:
        lines, self._offsets[job] = job.metrics(self._offsets.get(job, 0))
        if not lines:
            return
        records = _records(lines, is_first=job not in self._files)
        if job not in self._files:
            key, seed = job.spec.config_key[:8], f"seed={job.spec.seed}"
            (run := self._folder / f"{store.slug(label, 100)}-{key}" / seed).mkdir(parents=True, exist_ok=True)
            self._files[job] = file = _file_to_continue(run, records)
            self._remove_others(f"*-{key}/{seed}/{_NAME}*")  # such as one under the label that the config had before
            records = records[file.stat().st_size :]
        with self._files[job].open("ab") as stream:
            stream.write(records)

    def _remove_others(self, pattern: str) -> None:
        """Removes the files that match and that this command is not writing, and the folders that this leaves empty."""
        for file in {*self._folder.glob(pattern)} - {*self._files.values()}:
            file.unlink()
            with suppress(OSError):
                file.parent.rmdir()
                file.parent.parent.rmdir()


def _file_to_continue(run: Path, records: bytes) -> Path:
    """Returns the run's file that holds the start of `records`, or else a new one, whose name sorts last."""
    found = next((file for file in run.glob(f"{_NAME}*") if records.startswith(file.read_bytes())), None)
    (file := found or run / f"{_NAME}.{time.time_ns()}").touch()
    return file


def _records(lines: list[dict[str, Any]], is_first: bool) -> bytes:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    writer = RecordWriter(stream := io.BytesIO())
    if is_first:
        writer.write(Event(wall_time=lines[0]["time"], file_version="brain.Event:2").SerializeToString())
    for line in lines:
        wall_time, step = line.pop("time"), line.pop("step")
        scalars = [{"tag": name, "simple_value": value} for name, value in line.items()]
        writer.write(Event(wall_time=wall_time, step=step, summary={"value": scalars}).SerializeToString())
    return stream.getvalue()
