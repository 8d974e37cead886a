"""A job's folder, and what is in it."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import ValidationError

from pipeline.errors import DamagedFile
from pipeline.fields import Spec
from pipeline.provenance import environment
from pipeline.records.document import Document
from pipeline.spec import JobSpec
from pipeline.storage import formats, store

EXCESS = "validation/excess"  # the metric that has `limits.excess`


class Diagnosis(Spec):
    """Why a job has not learned, or not yet. `fix` is the one change that is most likely to help."""

    kind: Literal["exploding_kl", "exploding_loss", "collapse", "no_reward", "constant_policy", "still_rising"]
    finding: str
    fix: str


class JobResult(Document):
    KIND = "result"

    status: Literal["finished", "failed", "interrupted", "pruned"]
    error: str | None = None
    timesteps: int = 0
    stopped_by: Literal["stop_at", "patience"] | None = None
    train_seconds: float | None = None
    engine: str | None = None
    weights_sha256: str | None = None
    exact: bool | None = None  # False once a resume may have changed the weights
    best_step: int | None = None
    validation_mean: float | None = None
    validation_excess: float = 0.0
    test_mean: float | None = None
    warnings: tuple[str, ...] = ()
    diagnosis: Diagnosis | None = None
    versions: dict[str, str] = {}
    git_commit: str | None = None


class Progress(Spec):
    """Where a running job is. `rate` is in steps a second, evaluation included."""

    phase: Literal["starting", "training", "paused", "scoring"] = "starting"
    step: int = 0
    rate: float = 0.0
    validation_mean: float | None = None
    breaks_limits: bool = False  # whether the latest checkpoint does
    validation_seconds: float | None = None  # what the latest checkpoint's episodes took
    seconds: float = 0.0  # from its start until it paused
    warnings: tuple[str, ...] = ()


class Turn(Spec):
    """A trial of `algo=auto` trains until the first of these limits, stores that many checkpoints, and pauses."""

    seconds: float | None = None
    until_step: int | None = None
    checkpoints: int = 1


def read_config(file: Path) -> JobSpec:
    try:
        document = yaml.load(store.read_bytes(file), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return JobSpec.model_validate(formats.unstamp("config", document, file))
    except OSError as error:
        raise DamagedFile(f"{file} cannot be read: {error.strerror}.") from None
    except (yaml.YAMLError, ValidationError) as error:
        raise DamagedFile(f"{file} is damaged: {error}") from None


@dataclass(frozen=True)
class Job:
    folder: Path

    def write_config(self, spec: JobSpec) -> None:
        text = yaml.safe_dump(formats.stamp("config", spec.plain()), sort_keys=False, allow_unicode=True)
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
    def final_state_file(self) -> Path:
        """The resume state as it was when training ended, for `extend` and for adding to the budget of `algo=auto`."""
        return self.folder / ".final"

    @property
    def is_trial(self) -> bool:
        return self.folder.parent.name == "trials"

    @property
    def stall_file(self) -> Path:
        return self.folder / ".stalled"

    @property
    def stall(self) -> str | None:
        """While a call to its env does not return, a sentence that says so."""
        try:
            return store.read_bytes(self.stall_file).decode()
        except FileNotFoundError:
            return None

    @property
    def result(self) -> JobResult | None:
        """None until the job has ended, and if the file is damaged."""
        return JobResult.find_intact(self.folder)

    @property
    def has_finished(self) -> bool:
        return (result := self.result) is not None and result.status == "finished"

    @property
    def is_over(self) -> bool:
        """Whether it has ended in a way that no resume changes."""
        return (result := self.result) is not None and result.status in ("finished", "pruned")

    @property
    def is_ended_or_paused(self) -> bool:
        """Whether it has ended, or has paused where it was told to."""
        return progress.phase == "paused" if (progress := self.progress) else (self.folder / "result.json").exists()

    @property
    def pause_step(self) -> int | None:
        """It pauses at the first checkpoint from this step on, for a search to judge it."""
        try:
            return json.loads(store.read_bytes(self.folder / ".pause"))
        except (FileNotFoundError, ValueError):
            return None

    def pause_at(self, step: int | None) -> None:
        store.write_text(self.folder / ".pause", json.dumps(step))

    @property
    def turn(self) -> Turn | None:
        """Its latest turn if `algo=auto` has made it, and otherwise None. A finalist's turn has no limit."""
        try:
            return Turn.model_validate_json(store.read_bytes(self.folder / ".turn"))
        except (FileNotFoundError, ValidationError):
            return None

    def give_turn(self, turn: Turn) -> None:
        store.write_text(self.folder / ".turn", turn.model_dump_json())

    @property
    def restarts(self) -> list[int]:
        """The steps at which a trial of `algo=auto` continued with new envs, since its own could not be restored."""
        return sorted(int(file.name) for file in self.folder.glob(".restarts/[0-9]*"))

    def note_restart(self, step: int) -> None:
        store.write_text(self.folder / ".restarts" / str(step), "")

    def checkpoint(self, step: int) -> Path:
        return self.folder / "checkpoints" / str(step)

    @property
    def checkpoints(self) -> list[Path]:
        """Its agent folders, earliest first."""
        found = (path for path in self.folder.glob("checkpoints/*") if path.name.isdigit())
        return sorted(found, key=lambda path: int(path.name))

    @property
    def lacks_checkpoints(self) -> bool:
        """Whether one that it validated has been removed."""
        return not all(self.checkpoint(step).exists() for step, _ in self.validation_curve)

    @property
    def progress(self) -> Progress | None:
        """None before the job starts and after it ends."""
        try:
            return Progress.model_validate_json(store.read_bytes(self.folder / ".progress"))
        except (FileNotFoundError, ValidationError):
            return None

    def report_progress(self, progress: Progress) -> None:
        store.write_text(self.folder / ".progress", progress.model_dump_json(), durable=False)

    def end(self, result: JobResult) -> None:
        """A result says that the checkpoints and curves are there, so they reach the disk before it."""
        for path in (self.folder / "checkpoints", self.metrics_file):
            if path.exists():
                store.flush(path)
        result.write(self.folder)
        for file in (self.folder / ".progress", self.stall_file):
            file.unlink(missing_ok=True)
        if result.status in ("finished", "pruned") and self.state_file.exists():
            if self.turn if self.is_trial else self.spec.train.keep_state:
                self.state_file.replace(self.final_state_file)
            else:
                self.state_file.unlink()

    def reopen(self) -> None:
        """Makes a job that did not finish ready to go on."""
        for name in ("result.json", ".progress", self.stall_file.name):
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
            facts = {"timesteps": last.step, "warnings": last.warnings, **environment()}
            self.end(JobResult(status=status, error=error, **facts))

    @property
    def validation_curve(self) -> list[tuple[int, float]]:
        """Each checkpoint's step and mean."""
        return [(line["step"], line["validation/mean"]) for line in self.metrics()[0] if "validation/mean" in line]

    @property
    def standings(self) -> list[tuple[int, tuple[float, float]]]:
        """Each checkpoint's step, with its negated excess and its signed mean. A higher pair is better."""
        lines, sign = (line for line in self.metrics()[0] if "validation/mean" in line), self.spec.eval.sign
        return [(line["step"], (-line.get(EXCESS, 0.0), sign * line["validation/mean"])) for line in lines]

    def metrics(self, offset: int = 0) -> tuple[list[dict[str, Any]], int]:
        """The intact lines of `metrics.jsonl` from byte `offset` on, and the offset after the last line break."""
        try:
            text = store.read_bytes(self.metrics_file, offset)
        except FileNotFoundError:
            return [], offset
        whole = text[: text.rfind(b"\n") + 1]
        return list(filter(None, map(_metrics_line, whole.splitlines()))), offset + len(whole)


def _metrics_line(text: bytes) -> dict[str, Any] | None:
    try:
        line = json.loads(text)
    except ValueError:
        return None
    return line if isinstance(line, dict) and line.keys() >= {"step", "time"} else None
