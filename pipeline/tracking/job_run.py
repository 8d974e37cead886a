"""Keeps one job's run in MLflow up to date. Each call sends what the job's folder has gained since the last."""

import time
from typing import Any

from mlflow import MlflowClient

from pipeline.records import Job, JobResult
from pipeline.spec import JobSpec, flattened
from pipeline.tracking import values
from pipeline.tracking.uploads import Uploads

_STATUS = {"finished": "FINISHED", "failed": "FAILED", "interrupted": "KILLED", "pruned": "FINISHED"}
_LACKS_ARTIFACTS = "pipeline.lacks_artifacts"  # on a closed run, until a resume has uploaded them


class JobRun:
    """`run` is as it was found or made. `was_over` says whether the job had ended for good before this command."""

    def __init__(self, client: MlflowClient, run: Any, job: Job, was_over: bool) -> None:
        self._client, self._run, self._job, self.run_id = client, run, job, run.info.run_id
        self._tags, self._status = dict(run.data.tags), run.info.status
        self._has_params = bool(run.data.params)  # a param can never be changed
        self._offset, self._is_active = 0, run.info.lifecycle_stage == "active"
        self.uploads = Uploads(client, self.run_id, job.folder)
        is_logged = was_over and self._status == "FINISHED"
        self._is_closed = is_logged or not self._is_active
        self._result: JobResult | None = job.result if is_logged else None
        self.lacks_artifacts = self._is_active and (not is_logged or _LACKS_ARTIFACTS in self._tags)

    def send_metrics(self) -> None:
        if self._is_closed:
            return
        job = self._job
        self._result = job.result  # read first: whatever a job writes, it writes before its result
        if self._result is None and self._status != "RUNNING":
            self._reopen()
        lines, offset = job.metrics(self._offset)
        points = [point for line in lines for point in _points(line)]
        settings = [] if self._has_params else values.params(_settings(job.spec))
        if points or settings:
            self._client.log_batch(self.run_id, metrics=points, params=settings)
        self._offset, self._has_params = offset, True

    def send_artifacts(self, timeout: float) -> None:
        if self.lacks_artifacts:
            job = self._job
            files = job.folder.glob("[!.]*") if self._result else (job.config_file, *job.folder.glob("code"))
            self.uploads.send([*job.checkpoints, *(path for path in files if path.name != "checkpoints")], timeout)
            self.lacks_artifacts = self._result is None or bool(self.uploads.failed)

    def close_if_ended(self) -> None:
        if self._result and not self._is_closed:
            self._close(self._result)
        if not self.lacks_artifacts and self._is_active:
            self._delete_tags(_LACKS_ARTIFACTS)

    def _reopen(self) -> None:
        self._client.update_run(self.run_id, status="RUNNING")
        self._status = "RUNNING"
        if self._tags.get("status") in _STATUS:
            self._delete_tags("error", "status")

    def _close(self, result: JobResult) -> None:
        ended = JobResult.file(self._job.folder).stat().st_mtime
        scores = result.plain(include={"test_mean", "validation_mean", "best_step", "train_seconds"})
        facts = result.plain(include={"status", "error", "engine", "weights_sha256"})
        facts |= {"mlflow.source.git.commit": result.git_commit, "warnings": " ".join(result.warnings) or None}
        facts |= {"diagnosis": f"{found.finding} {found.fix}"} if (found := result.diagnosis) else {}
        facts |= {_LACKS_ARTIFACTS: "true"} if self.lacks_artifacts else {}
        if self._tags.get("status", "finished") not in _STATUS:  # the user has written something else there
            del facts["status"]
        if result.error is None and self._tags.get("status") in ("failed", "interrupted"):
            self._delete_tags("error")
        tags = values.tags(facts)
        self._client.log_batch(self.run_id, metrics=values.metrics(scores, ended), tags=tags)
        self._tags |= {tag.key: tag.value for tag in tags}
        end_time = max(round(ended * 1000), self._run.info.start_time)
        self._client.set_terminated(self.run_id, _STATUS[result.status], end_time)
        self._is_closed = True

    def mark_winner(self, marks: list[tuple[str, str, str]]) -> None:
        """Replaces the run's tags as a winner. `marks` has each task's winning job, with a tag's key and value."""
        checkpoints = {key: value for job, key, value in marks if job == self._job.name}
        if not self._is_active:
            return
        earlier = [key for key in self._tags if key.partition("/")[0] == "winning_checkpoint"]
        tags = values.tags({"winner": "true", **checkpoints} if checkpoints else {})
        self._delete_tags(*{*earlier, *(["winner"] if earlier else [])} - {tag.key for tag in tags})
        if tags:
            self._client.log_batch(self.run_id, tags=tags)

    def _delete_tags(self, *keys: str) -> None:
        for key in keys:
            if key in self._tags:
                self._client.delete_tag(self.run_id, key)
                del self._tags[key]


def start_time(job: Job) -> int:
    """Returns when the job started, in milliseconds. Its run may be made long after that."""
    times = [line["time"] for line in job.metrics()[0][:1]]
    return round(1000 * min([time.time(), *times, *(file.stat().st_mtime for file in job.folder.glob("*.json"))]))


def _points(line: dict[str, Any]) -> list[Any]:
    measured = {name: value for name, value in line.items() if name not in ("step", "time")}
    return values.metrics(measured, line["time"], line["step"])


def _settings(spec: JobSpec) -> dict[str, Any]:
    """Returns the values that a user can set. A subclass's defaults are among the algorithm's arguments already."""
    flat = flattened(spec.plain(exclude=set(JobSpec.FOUND)))
    return {key: value for key, value in flat.items() if not key.startswith("algo.subclass.")}
