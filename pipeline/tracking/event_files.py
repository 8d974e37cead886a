"""`tracking.tensorboard`: copies each job's curves into an event file, while the sweep runs."""

import shutil
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pipeline import store
from pipeline.errors import Warn
from pipeline.records import Job
from pipeline.spec import SweepSpec
from pipeline.usercode.extras import require

FOLDER = "tensorboard"
_SYNC_SECONDS = 2.0


def require_tensorboard(sweep: SweepSpec) -> None:
    if sweep.tracking.tensorboard:
        require("tensorboard", "tracking.tensorboard")


class EventFiles:
    """Each command writes them anew from the jobs' folders, so a resume neither repeats a point nor loses one."""

    def __init__(self, sweep: Path, is_on: bool, warn: Warn) -> None:
        self._folder, self._is_on, self._warn = sweep / FOLDER, is_on, warn
        self._labels: dict[Job, str] = {}
        self._offsets: dict[Job, int] = {}
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._work, name="event-files", daemon=True)

    def __enter__(self) -> "EventFiles":
        if self._is_on:
            shutil.rmtree(self._folder, ignore_errors=True)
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
        except (OSError, ImportError) as error:
            self._warn(
                f"the event files cannot be written: {error}. The sweep continues, and resume writes them again."
            )

    def _append(self, job: Job, label: str) -> None:
        from tensorboard.summary.writer.record_writer import RecordWriter

        is_new = not self._offsets.get(job)
        lines, self._offsets[job] = job.metrics(self._offsets.get(job, 0))
        if lines:
            config = f"{store.slug(label, 100)}-{job.spec.config_key[:8]}"
            (run := self._folder / config / f"seed={job.spec.seed}").mkdir(parents=True, exist_ok=True)
            with (run / "events.out.tfevents.pipeline").open("ab") as file:
                for event in _events(lines, is_new):
                    RecordWriter(file).write(event.SerializeToString())


def _events(lines: list[dict[str, Any]], is_new: bool) -> Iterator[Any]:
    from tensorboard.compat.proto.event_pb2 import Event

    if is_new:
        yield Event(wall_time=lines[0]["time"], file_version="brain.Event:2")
    for line in lines:
        wall_time, step = line.pop("time"), line.pop("step")
        scalars = [{"tag": name, "simple_value": value} for name, value in line.items()]
        yield Event(wall_time=wall_time, step=step, summary={"value": scalars})
