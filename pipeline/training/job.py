"""One job, start to end, in its own process: train, score each checkpoint, pick one, and test it."""

import logging
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from typing import Any

from pipeline import secrets, store
from pipeline.agent.manifest import damage_in, read_manifest
from pipeline.agent.snapshot import Snapshot
from pipeline.algos.build import Learner, build_learner, policy_spaces, prepare_process
from pipeline.algos.devices import least_used, uses_gpu, visible_gpus
from pipeline.algos.fused.support import choose_engine
from pipeline.algos.warm_start import warm_start
from pipeline.envs.make import EnvFactory
from pipeline.envs.vec import SeededVecEnv, make_vec
from pipeline.errors import RunError, Stopped, describe
from pipeline.evaluation.evaluator import Evaluator
from pipeline.evaluation.score_cache import Candidate, EpisodeResult, Request, ScoreCache, info_means
from pipeline.evaluation.successive_halving import pick_each
from pipeline.provenance import environment
from pipeline.records import Job, JobResult, Progress
from pipeline.spec import TEAM, JobSpec
from pipeline.training import resume_state
from pipeline.training.loop import train
from pipeline.training.metrics import MetricsFile
from pipeline.training.resume_state import LoopState, StartingPoint
from pipeline.usercode import UserCode

log = logging.getLogger(__name__)


def run_job(job: Job, cores: int = 1) -> None:
    """Starts the job, or goes on from where it was stopped. `cores` is what it may use for env workers."""
    logging.basicConfig(format="%(asctime)s %(message)s", force=True)
    logging.getLogger("pipeline").setLevel(logging.INFO)
    spec = job.spec
    prepare_process(spec.seed)
    log.info("%s on %s, seed %d. Preset: %s", spec.algo.name, spec.env.id, spec.seed, spec.preset)
    code = UserCode(spec.sources, kept=job.folder)
    with (
        secrets.concealed_output(spec.plain()),
        _held(job) as stop,
        code.active(*spec.sources),
        closing(_Recorder(job, code, stop)) as recorder,
    ):
        if result := _train_and_score(job, code, cores, recorder, stop):
            job.end(result)
    if result is None:
        recorder.on_pause()  # last of all, since the job may be started again at once


def _train_and_score(
    job: Job, code: UserCode, cores: int, recorder: "_Recorder", stop: threading.Event
) -> JobResult | None:
    """None if it has paused."""
    is_trained = job.checkpoints and int(job.checkpoints[-1].name) >= job.spec.train.total_timesteps
    if is_trained and not job.state_file.exists():
        recorder.on_warning("its result was lost, and has been worked out again from its checkpoints.")
        rates = [line for line in job.metrics()[0] if line.get("time/fps")]
        return recorder.conclude(rates[-1]["step"] / rates[-1]["time/fps"] if rates else 0.0, exact=None)
    with _training_envs(job.spec, code, cores) as envs:
        start = _starting_point(job, build_learner(job.spec, envs, code))
        log.info("Training on %s:\n%s", start.learner.model.device, start.learner.model.policy)
        for reason in dict.fromkeys(start.position.inexact_reasons):
            recorder.on_warning(f"it was not resumed exactly: {reason}.")
        train_seconds = train(start, recorder, job.state_file, stop, job.pause_step)
    return None if train_seconds is None else recorder.conclude(train_seconds, exact=not start.position.inexact_reasons)


@contextmanager
def _training_envs(spec: JobSpec, code: UserCode, cores: int) -> Iterator[SeededVecEnv]:
    """With a place on a GPU, if their spaces call for one. Workers build their own, and need only the spaces."""
    env = spec.env if spec.workers == 1 else spec.env.model_copy(update={"n_envs": 1, "vec": "dummy"})
    with closing(make_vec(EnvFactory(env, code), spec.seed, cores, spec.train.total_timesteps)) as envs:
        networks = policy_spaces(spec, envs)
        log.info("Engine: %s, since %s.", *choose_engine(spec, networks))
        gpus = visible_gpus() if any(uses_gpu(spec, observations) for observations, _ in networks) else []
        with least_used(gpus) if gpus else nullcontext():
            yield envs


@contextmanager
def _held(job: Job) -> Iterator[threading.Event]:
    """Locks the job's folder, and yields an event that SIGTERM sets."""
    stop = threading.Event()
    with store.claim(job.folder) as is_ours:
        if not is_ours:
            raise RunError("another process is running this job.")
        before = signal.signal(signal.SIGTERM, lambda *_: stop.set())
        try:
            yield stop
        finally:
            signal.signal(signal.SIGTERM, before)


def _starting_point(job: Job, learner: Learner) -> StartingPoint:
    reason = "its resume state was missing"
    if job.state_file.exists():
        try:
            restored = resume_state.restore(job.state_file, learner)
            log.info("Resuming from step %d.", restored.learner.model.num_timesteps)
            return restored
        except Exception as error:
            reason = f"its resume state cannot be read ({describe(error)})"
    if job.checkpoints:
        warm_start(learner, last := job.checkpoints[-1])
        learner.model.num_timesteps = int(last.name)
        resume_state.start_new_episodes(learner)
        return StartingPoint(
            learner, LoopState(inexact_reasons=(f"{reason}, so only the weights of step {last.name} were kept",))
        )
    if job.spec.start:
        warm_start(learner, job.start)
        log.info("Starting from %s", job.spec.train.init_from)
    return StartingPoint(learner, LoopState())


class _Recorder:
    """Writes down what training reports, and scores each checkpoint as it was stored."""

    def __init__(self, job: Job, code: UserCode, stop: threading.Event) -> None:
        self._job, self._code, self._stop = job, code, stop
        self._metrics = MetricsFile(job)
        self._evaluator = Evaluator()
        self._cache = ScoreCache(job.spec.task, self._play)
        self._progress = Progress(phase="training")
        self._first: tuple[int, float] | None = None  # the first step reported, and when
        for folder in job.checkpoints:
            if damage := damage_in(folder):
                store.set_aside(folder)
                self.on_warning(f"it goes on without checkpoint {folder.name}: {damage}")
        earlier = ((folder, read_manifest(folder)[0]) for folder in job.checkpoints)
        self._checkpoints = {m.step: Candidate(f, f.name, m.step, m.weights_sha256) for f, m in earlier}

    def _play(self, requests: Iterable[Request]) -> Iterator[tuple[Request, list[EpisodeResult]]]:
        for request in requests:
            if self._stop.is_set() and self._progress.phase == "scoring":
                raise Stopped("it was stopped by SIGTERM.")
            yield request, self._evaluator(request)

    def _report(self, **changes: Any) -> None:
        step, now = changes.get("step", self._progress.step), time.monotonic()
        if step and not self._first:
            self._first = step, now
        if self._first and step > self._first[0] and self._progress.phase == "training":
            changes["rate"] = (step - self._first[0]) / (now - self._first[1])
        self._progress = self._progress.model_copy(update=changes)
        self._job.report_progress(self._progress)

    def on_heartbeat(self, step: int) -> None:
        self._report(step=step)

    def on_metrics(self, step: int, values: dict[str, Any]) -> None:
        self._metrics.append(step, values)

    def on_warning(self, message: str) -> None:
        log.warning("Warning: %s", message)
        self._report(warnings=(*self._progress.warnings, secrets.concealed(message)))

    def on_checkpoint(self, snapshot: Snapshot) -> None:
        spec, step = self._job.spec, snapshot.step
        folder = self._job.checkpoint(step)
        snapshot.save(folder, spec.env, self._code, spec)
        candidate = Candidate(folder, str(step), step, snapshot.weights_sha256)
        self._checkpoints[step] = candidate
        self._cache.play([candidate], "validation", spec.eval.episodes)
        mean = self._cache.mean(candidate, "validation")
        extras = info_means(self._cache.outcomes(candidate, "validation"))
        values = {f"validation/{key}": value for key, value in extras.items()} | {"validation/mean": mean}
        self._metrics.append(step, values)
        self._report(step=step, validation_mean=mean)
        log.info("Checkpoint %d: validation mean %.6g over %d episodes", step, mean, spec.eval.episodes)

    def on_pause(self) -> None:
        log.info("Paused at step %d, for the search to judge it.", self._progress.step)
        self._report(phase="paused")

    def conclude(self, train_seconds: float, exact: bool | None) -> JobResult:
        self._report(phase="scoring")
        if (step := max(self._checkpoints)) < self._job.spec.train.total_timesteps:
            self.on_warning(f"a callback ended training at step {step:,}, short of train.total_timesteps.")
        cache, last = self._cache, self._checkpoints[step]
        if cache.task.eval.score != TEAM and len(read_manifest(last.folder)[0].policies) > 1:
            cache = ScoreCache(cache.task, self._play, [last])  # or an early checkpoint's weak opponent flatters it
        (pick,) = pick_each([list(self._checkpoints.values())], cache)
        assert pick is not None  # a failed evaluation has raised
        cache.play([pick], "test", cache.task.eval.test_episodes)
        cache.to_scores().write(self._job.folder)
        log.info("Picked checkpoint %d: test mean %.6g", pick.step, cache.mean(pick, "test"))
        return JobResult(
            status="finished",
            timesteps=last.step,
            train_seconds=train_seconds,
            engine=self._job.spec.train.engine,
            weights_sha256=last.weights_sha256,
            exact=exact,
            best_step=pick.step,
            validation_mean=cache.mean(pick, "validation"),
            test_mean=cache.mean(pick, "test"),
            warnings=self._progress.warnings,
            **environment(),
        )

    def close(self) -> None:
        self._evaluator.close()
