"""Records what training reports. It saves and validates each checkpoint, and at the end picks one and tests it."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from pipeline import secrets
from pipeline.agent.manifest import damage_in, read_manifest
from pipeline.agent.snapshot import Snapshot
from pipeline.errors import PipelineError, Stopped
from pipeline.evaluation.isolation import IsolatingEvaluator
from pipeline.evaluation.limits import BROKEN
from pipeline.evaluation.score_cache import (
    Candidate,
    EpisodeResult,
    Request,
    ScoreCache,
    Scores,
    info_means,
    mean_return,
)
from pipeline.evaluation.successive_halving import pick_each
from pipeline.provenance import environment
from pipeline.records import EXCESS, Job, JobResult, Progress
from pipeline.spec import TEAM
from pipeline.storage import store
from pipeline.training.diagnosis import diagnose
from pipeline.training.metrics import MetricsFile
from pipeline.training.score_gap import score_gap
from pipeline.training.stopping import stopped_by
from pipeline.usercode import UserCode

log = logging.getLogger(__name__)


class JobRecorder:
    """A checkpoint is scored as it was stored, by loading it."""

    def __init__(self, job: Job, code: UserCode, stop: threading.Event) -> None:
        self._job, self._code, self._stop = job, code, stop
        self.started, self._metrics = time.monotonic(), MetricsFile(job)
        self._evaluator = IsolatingEvaluator()
        self._cache = ScoreCache(job.spec.task, self._play)
        self._progress = Progress(phase="training")
        self._first: tuple[int, float] | None = None  # the first step reported, and when
        for folder in job.checkpoints:
            if damage := damage_in(folder):
                store.set_aside(folder)
                self.on_warning(f"it continues without checkpoint {folder.name}: {damage}")
        earlier = ((folder, read_manifest(folder)[0]) for folder in job.checkpoints)
        self._checkpoints = {m.step: Candidate(f, f.name, m.step, m.weights_sha256) for f, m in earlier}
        self._takes_turns = job.turn is not None  # then its scores are stored as it goes, and none is played twice
        if self._takes_turns and (scores := Scores.find_intact(job.folder)):
            self._cache.adopt(scores, self._checkpoints.values())

    def _play(self, requests: Iterable[Request]) -> Iterator[tuple[Request, list[EpisodeResult]]]:
        for request in requests:
            if self._stop.is_set() and self._progress.phase == "scoring":
                raise Stopped("it was stopped by SIGTERM.")
            try:
                yield request, self._evaluator(request)
            except PipelineError:
                if self._stop.is_set():  # the same signal has ended the process that played
                    raise Stopped("it was stopped by SIGTERM.") from None
                raise

    def _report(self, **changes: Any) -> None:
        step, now = changes.get("step", self._progress.step), time.monotonic()
        if step and not self._first:
            self._first = step, now
        if self._first and step > self._first[0] and self._progress.phase == "training":
            changes["rate"] = (step - self._first[0]) / (now - self._first[1])
        self._progress = self._progress.replace(**changes)
        self._job.report_progress(self._progress)

    def on_heartbeat(self, step: int) -> None:
        self._report(step=step)

    def on_metrics(self, step: int, values: dict[str, Any]) -> None:
        self._metrics.append(step, values)

    def on_warning(self, message: str) -> None:
        log.warning("Warning: %s", message)
        self._report(warnings=(*self._progress.warnings, secrets.concealed(message)))

    def on_checkpoint(self, snapshot: Snapshot) -> bool:
        """Stores and validates a checkpoint, and returns whether training is to end at it."""
        spec, step = self._job.spec, snapshot.step
        folder = self._job.checkpoint(step)
        snapshot.save(folder, spec.env, self._code, spec)
        self._checkpoints[step] = Candidate(folder, str(step), step, snapshot.weights_sha256)
        if spec.env.instances != "one":
            self._report(phase="scoring")  # on a slow env this takes long, and no training step is reported meanwhile
            self._validate(self._checkpoints[step])
            self._report(phase="training")
        return self._stopped_by(step) is not None

    def _stopped_by(self, step: int) -> Literal["stop_at", "patience"] | None:
        """Returns the setting that ends training at this step. It reads the stored curve, as a resumed job must."""
        train = self._job.spec.train
        if not train.can_stop_early or step >= train.total_timesteps:
            return None
        return stopped_by(self._job.spec, [own for at, own in self._job.standings if at <= step])

    def on_envs_closed(self, fault: str | None) -> None:
        """An env that has one instance is free for validation only now."""
        if fault:
            self.on_warning(fault)
        if self._job.spec.env.instances == "one":
            self._report(phase="scoring")
            for step, candidate in self._checkpoints.items():
                if step > self._metrics.last_validated:
                    self._validate(candidate)

    def _validate(self, candidate: Candidate) -> None:
        episodes, step, started = self._cache.task.eval.episodes, candidate.step, time.monotonic()
        if not self._cache.results(candidate, "validation"):
            self._cache.play([candidate], "validation", episodes)
            self._progress = self._progress.replace(validation_seconds=time.monotonic() - started)
        if self._takes_turns:
            self._cache.to_scores().write(self._job.folder)
        mean = self._cache.mean(candidate, "validation", episodes)
        extras = info_means(self._cache.results(candidate, "validation"))
        values = {f"validation/{key}": value for key, value in extras.items()} | {"validation/mean": mean}
        excess = self._cache.excess(candidate, episodes)
        self._metrics.append(step, values | ({EXCESS: excess} if self._cache.task.eval.constraints else {}))
        self._report(step=max(step, self._progress.step), validation_mean=mean, breaks_limits=excess >= BROKEN)
        log.info("Checkpoint %d: validation mean %.6g over %d episodes", step, mean, episodes)

    def on_pause(self) -> None:
        log.info("Paused at step %d, to be compared with the other trials.", self._progress.step)
        self._report(phase="paused", seconds=time.monotonic() - self.started)

    def conclude(self, train_seconds: float, exact: bool, training_returns: Sequence[float] = ()) -> JobResult:
        self._report(phase="scoring")
        if stop := self._stopped_by(step := max(self._checkpoints)):
            log.info("Training ended at step %d, by train.%s.", step, stop)
        elif step < self._job.spec.train.total_timesteps:
            self.on_warning(f"a callback ended training at step {step:,}, short of train.total_timesteps.")
        cache, last = self._cache, self._checkpoints[step]
        if cache.task.eval.score != TEAM and len(read_manifest(last.folder)[0].policies) > 1:
            cache = ScoreCache(cache.task, self._play, [last])  # so that all meet the same opponent
        (pick,) = pick_each([list(self._checkpoints.values())], cache)
        assert pick is not None  # a failed evaluation has raised
        cache.play([pick], "test", cache.task.eval.test_episodes)
        cache.to_scores().write(self._job.folder)
        log.info("Picked checkpoint %d: test mean %.6g", pick.step, cache.mean(pick, "test"))
        is_comparable = cache is self._cache
        wants_advice = not self._takes_turns  # advice is on settings, which algo=auto chooses for itself
        has_gap = wants_advice and is_comparable and not cache.task.eval.opponents
        gap = self._gap(training_returns, last) if has_gap else None
        self.close()
        curve = {at: cache.results(each, "validation") for at, each in self._checkpoints.items() if is_comparable}
        if diagnosis := diagnose(self._job, curve, cache.results(pick, "test"), gap) if wants_advice else None:
            log.info("Diagnosis: %s %s", diagnosis.finding, diagnosis.fix)
            gap = gap if diagnosis.kind == "still_rising" else None  # the gap is then only a symptom
        for warning in filter(None, [gap, self._evaluator.closing_fault]):
            if warning not in self._progress.warnings:
                self.on_warning(warning)
        return JobResult(
            status="finished",
            timesteps=last.step,
            stopped_by=stop,
            train_seconds=train_seconds,
            engine=self._job.spec.train.engine,
            weights_sha256=last.weights_sha256,
            exact=exact,
            best_step=pick.step,
            validation_mean=cache.mean(pick, "validation"),
            validation_excess=cache.excess(pick),
            test_mean=cache.mean(pick, "test"),
            warnings=self._progress.warnings,
            diagnosis=diagnosis,
            **environment(),
        )

    def _gap(self, training_returns: Sequence[float], last: Candidate) -> str | None:
        cache, settings = self._cache, self._cache.task.eval

        def sampled() -> float:
            other = ScoreCache(cache.task.replace(eval=cache.task.eval.replace(deterministic=False)), self._play)
            other.play([last], "validation", settings.episodes)
            return mean_return(other.results(last, "validation"), settings.metric)

        if any(result.capped for result in cache.results(last, "validation")):
            return None
        validation = [
            mean_return(cache.results(self._checkpoints[step], "validation"), settings.metric)
            for step in sorted(self._checkpoints)
        ]
        return score_gap(self._job.spec, training_returns, validation, sampled)

    def close(self) -> None:
        self._evaluator.close()
