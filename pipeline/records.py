"""What a sweep leaves on disk, as typed values. The job folder is the record; everything else reads it."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, TypeVar

import yaml
from pydantic import ValidationError

from pipeline import store
from pipeline.errors import PipelineError
from pipeline.fields import Spec
from pipeline.provenance import environment
from pipeline.spec import EvalSpec, JobSpec, TrackingSpec

D = TypeVar("D", bound="Document")
Interval = tuple[float, float]


class Document(Spec):
    """A JSON file with a format name and a version."""

    KIND: ClassVar[str]

    def write(self, folder: Path) -> None:
        store.write_document(folder / f"{self.KIND}.json", self.KIND, store.to_strict_json(self.plain()))

    @classmethod
    def read(cls: type[D], folder: Path) -> D:
        path = folder / f"{cls.KIND}.json"
        try:
            return cls.model_validate(store.from_strict_json(store.read_document(path, cls.KIND)))
        except ValidationError as error:
            first = error.errors()[0]
            raise PipelineError(f"{path} is damaged at {'.'.join(map(str, first['loc']))}.") from None

    @classmethod
    def find(cls: type[D], folder: Path) -> D | None:
        return cls.read(folder) if (folder / f"{cls.KIND}.json").exists() else None


class JobResult(Document):
    KIND = "result"

    status: Literal["finished", "failed", "interrupted"]
    error: str | None = None
    timesteps: int = 0
    train_seconds: float | None = None
    engine: str | None = None
    weights_sha256: str | None = None
    exact: bool | None = None  # False once a resume has left the course that an undisturbed job would take
    best_step: int | None = None
    validation_mean: float | None = None
    test_mean: float | None = None
    warnings: tuple[str, ...] = ()
    versions: dict[str, str] = {}
    git_commit: str | None = None


class Progress(Spec):
    """Where a running job is. `rate` is in steps a second, evaluation included."""

    phase: Literal["starting", "training", "scoring"] = "starting"
    step: int = 0
    rate: float = 0.0
    validation_mean: float | None = None
    warnings: tuple[str, ...] = ()


def read_config(file: Path) -> JobSpec:
    try:
        document = yaml.load(file.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return JobSpec.model_validate(store.unstamp("config", document, file))
    except OSError as error:
        raise PipelineError(f"{file} cannot be read: {error.strerror}.") from None
    except (yaml.YAMLError, ValidationError) as error:
        raise PipelineError(f"{file} is damaged: {error}") from None


@dataclass(frozen=True)
class Job:
    """A job's folder."""

    folder: Path

    def write_config(self, spec: JobSpec) -> None:
        text = yaml.safe_dump(store.stamp("config", spec.plain()), sort_keys=False, allow_unicode=True)
        store.write_text(self.config_file, text)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def config_file(self) -> Path:
        return self.folder / "config.yaml"

    @property
    def log_file(self) -> Path:
        return self.folder / "job.log"

    @property
    def metrics_file(self) -> Path:
        return self.folder / "metrics.jsonl"

    @cached_property
    def spec(self) -> JobSpec:
        return read_config(self.config_file)

    @property
    def start(self) -> Path:
        """Its copy of the agent that it started from."""
        return self.folder / "start"

    @property
    def state_file(self) -> Path:
        return self.folder / ".resume"

    @property
    def result(self) -> JobResult | None:
        """None until the job has ended."""
        return JobResult.find(self.folder)

    @property
    def has_finished(self) -> bool:
        return (result := self.result) is not None and result.status == "finished"

    def checkpoint(self, step: int) -> Path:
        return self.folder / "checkpoints" / str(step)

    @property
    def checkpoints(self) -> list[Path]:
        """Its agent folders, earliest first."""
        found = (path for path in self.folder.glob("checkpoints/*") if path.name.isdigit())
        return sorted(found, key=lambda path: int(path.name))

    @property
    def progress(self) -> Progress | None:
        """None before the job starts and after it ends."""
        try:
            return Progress.model_validate_json((self.folder / ".progress").read_bytes())
        except FileNotFoundError:
            return None

    def report_progress(self, progress: Progress) -> None:
        store.write_text(self.folder / ".progress", progress.model_dump_json())

    def end(self, result: JobResult) -> None:
        result.write(self.folder)
        (self.folder / ".progress").unlink(missing_ok=True)
        if result.status == "finished":
            self.state_file.unlink(missing_ok=True)

    def reopen(self) -> None:
        """Makes a job that did not finish ready to go on."""
        for name in ("result.json", ".progress"):
            (self.folder / name).unlink(missing_ok=True)
        if self.metrics_file.exists():
            os.truncate(self.metrics_file, self.metrics()[1])  # the last line may be half written

    def end_early(self, status: Literal["failed", "interrupted"], error: str | None = None, log: str = "") -> None:
        """Ends the record of a job that could not do so itself. `log` has details, such as a traceback."""
        if self.result is None:
            if error:
                with self.log_file.open("a", encoding="utf-8", errors="replace") as file:
                    file.write(f"{log}\nFailed: {error}\n".lstrip())
            last = self.progress or Progress()
            self.end(
                JobResult(status=status, error=error, timesteps=last.step, warnings=last.warnings, **environment())
            )

    def metrics(self, offset: int = 0) -> tuple[list[dict[str, Any]], int]:
        """The whole lines of `metrics.jsonl` from byte `offset` on, and the offset after them."""
        try:
            with self.metrics_file.open("rb") as file:
                file.seek(offset)
                text = file.read()
        except FileNotFoundError:
            return [], offset
        whole = text[: text.rfind(b"\n") + 1]
        return [json.loads(line) for line in whole.splitlines()], offset + len(whole)


class SweepRecord(Document):
    """`command` is what follows `python -m pipeline`. `id` ties the folder to its runs in MLflow.

    `jobs` has the name of each job, with the settings of each evaluation that it is entered for.
    """

    KIND = "sweep"

    id: str
    command: tuple[str, ...]
    started: str
    tracking: TrackingSpec
    n_jobs: int | None
    jobs: dict[str, tuple[EvalSpec, ...]] = {}
    earlier_commands: tuple[tuple[str, ...], ...] = ()
    buffer_bytes: int = 0  # of the largest job
    warnings: tuple[str, ...] = ()


class Best(Spec):
    """`agent` and `source` are relative to the sweep's folder. `ties` scored the same on validation."""

    agent: str
    source: str
    label: str
    job: str
    step: int
    validation_mean: float
    test_mean: float
    test_interval: Interval | None
    test_worst: float
    test_info: dict[str, float]
    ties: tuple[str, ...]


class CandidateScore(Spec):
    source: str
    job: str
    step: int
    validation_mean: float
    episodes: int


class ConfigScore(Spec):
    """`scores` holds one test mean for each of `seeds`. `p_value` is against the leader, Holm-adjusted."""

    label: str
    key: str
    settings: dict[str, Any]
    jobs: tuple[str, ...]
    seeds: tuple[int | None, ...]
    scores: tuple[float, ...]
    failed_seeds: tuple[int | None, ...]
    total_timesteps: int
    mean: float
    interval: Interval | None
    p_value: float | None
    tied_with_leader: bool | None


class TaskSelection(Spec):
    """`model` is the task's name in MLflow's registry. Tasks with the same one have the same episodes."""

    name: str
    model: str
    env: str
    env_kwargs: dict[str, Any]
    max_episode_steps: int | None
    eval: EvalSpec
    verdict: str
    notes: tuple[str, ...]
    random_mean: float | None
    best: Best
    configs: tuple[ConfigScore, ...]
    candidates: tuple[CandidateScore, ...]
    opponents: tuple[str, ...] = ()

    @property
    def heading(self) -> str:
        """Its name, with the conditions that a hash in the name stands for."""
        settings = self.eval.plain(exclude_defaults=True) if self.name == self.model else {}
        limit = {"max_episode_steps": self.max_episode_steps} if self.max_episode_steps else {}
        conditions = self.env_kwargs | limit | {f"eval.{key}": value for key, value in settings.items()}
        text = ", ".join(f"{key}={value}" for key, value in conditions.items())
        return f"{self.name} ({text})" if text else self.name


class Failure(Spec):
    source: str
    error: str
    label: str | None = None


class Aggregate(Spec):
    """A config's interquartile mean over all tasks, each scaled from random (0) to its best run (1)."""

    label: str
    iqm: float
    interval: Interval | None


class Selection(Document):
    KIND = "selection"

    tasks: tuple[TaskSelection, ...]
    failed: tuple[Failure, ...]
    across_tasks: tuple[Aggregate, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Sweep:
    """What `pipeline.run` returns."""

    folder: Path
    jobs: tuple[Job, ...]
    selection: Selection

    def __fspath__(self) -> str:
        return str(self.folder)
