"""One job's run in MLflow. Each sync sends what the job's folder has gained since the last."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlflow import MlflowClient

from pipeline import store
from pipeline.records import Job, JobResult
from pipeline.spec import JobSpec, flattened
from pipeline.tracking import values

_STATUS = {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED", "pruned": "FINISHED"}


class JobRun:
    def __init__(self, client: MlflowClient, run_id: str, job: Job, known_params: Collection[str]) -> None:
        """A param can never be changed, so those that an earlier attempt logged are left alone."""
        self._client, self.run_id, self._job, self._known_params = client, run_id, job, known_params
        self._offset = 0
        self._uploaded: dict[Path, int] = {}
        self.is_closed = False

    def sync(self) -> None:
        job = self._job
        result = job.result  # read first: whatever a job writes, it writes before its result
        lines, offset = job.metrics(self._offset)
        points = [point for line in lines for point in _points(line)]
        is_new = job.config_file not in self._uploaded
        settings = values.params(flattened(job.spec.plain(exclude=set(JobSpec.FOUND)))) if is_new else []
        settings = [param for param in settings if param.key not in self._known_params]
        if points or settings:
            self._client.log_batch(self.run_id, metrics=points, params=settings)
        self._offset = offset
        for path in (job.config_file, *job.folder.glob("code"), *job.checkpoints):
            self._upload(path)
        if result:
            self._close(result)

    def _close(self, result: JobResult) -> None:
        folder = self._job.folder
        for path in folder.iterdir():
            if path.name != "checkpoints" and not path.name.startswith("."):
                self._upload(path)
        ended = (folder / "result.json").stat().st_mtime
        scores = result.plain(include={"test_mean", "validation_mean", "best_step", "train_seconds"})
        facts = result.plain(include={"status", "error", "engine", "weights_sha256"})
        tags = values.tags(
            facts | {"mlflow.source.git.commit": result.git_commit, "warnings": " ".join(result.warnings) or None}
        )
        self._client.log_batch(self.run_id, metrics=values.metrics(scores, ended), tags=tags)
        self._client.set_terminated(self.run_id, _STATUS[result.status], round(ended * 1000))
        self.is_closed = True

    def _upload(self, path: Path) -> None:
        """A resumed job may write its latest checkpoint anew."""
        with suppress(FileNotFoundError):  # which it is doing this instant
            if self._uploaded.get(path) != (written := path.stat().st_mtime_ns):
                upload(self._client, self.run_id, path, self._job.folder)
                self._uploaded[path] = written


def upload(client: MlflowClient, run_id: str, path: Path, home: Path) -> None:
    """Logs a file or folder at the place that it has within `home`."""
    place = None if path.parent == home else store.relative(path.parent, home)
    client.log_artifact(run_id, str(path), place)


def _points(line: dict[str, Any]) -> list[Any]:
    measured = {name: value for name, value in line.items() if name not in ("step", "time")}
    return values.metrics(measured, line["time"], line["step"])
