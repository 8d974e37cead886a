"""One job, start to end, in its own process: train, score each checkpoint, pick one, and test it."""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import torch

from pipeline.agent.policy import weights_sha256
from pipeline.agent.snapshot import Snapshot
from pipeline.algos.build import build_learner
from pipeline.algos.fused.rule import settle_engine
from pipeline.envs.make import EnvFactory
from pipeline.envs.vec import make_vec
from pipeline.provenance import environment
from pipeline.records import Job, JobResult, Progress
from pipeline.seeds import derive, seed_globals
from pipeline.stages.evaluate import Evaluator
from pipeline.stages.metrics import append_metrics
from pipeline.stages.race import pick_each
from pipeline.stages.scoreboard import Candidate, Outcome, Request, Scoreboard, info_means
from pipeline.stages.train import train
from pipeline.usercode import UserCode

log = logging.getLogger(__name__)


def run_job(job: Job, cores: int = 1) -> None:
    """`cores` is what it may use for env workers."""
    logging.basicConfig(format="%(asctime)s %(message)s", force=True)
    logging.getLogger("pipeline").setLevel(logging.INFO)
    torch.set_num_threads(1)
    spec = job.spec
    seed_globals(derive(spec.seed, "imports"))  # a user's module may draw numbers as it is imported
    log.info("%s on %s, seed %d. Preset: %s", spec.algo.name, spec.env.id, spec.seed, spec.preset)
    code = UserCode(spec.sources, kept=job.folder)
    with code.active(*spec.sources), closing(_Recorder(job, code)) as recorder:
        with closing(make_vec(EnvFactory(spec.env, code), spec.seed, cores, spec.train.total_timesteps)) as envs:
            log.info("Engine: %s, since %s.", *settle_engine(spec, envs.observation_space, envs.action_space))
            learner = build_learner(spec, envs, code)
            log.info("Training on %s:\n%s", learner.model.device, learner.model.policy)
            train_seconds = train(learner, recorder)
        result = recorder.conclude(train_seconds)
    job.end(result)


class _Recorder:
    """Writes down what training reports, and scores each checkpoint as it was stored."""

    def __init__(self, job: Job, code: UserCode) -> None:
        self._job, self._code = job, code
        self._evaluator = Evaluator()
        self._board = Scoreboard(job.spec.task, self._play)
        self._checkpoints: list[Candidate] = []
        self._progress = Progress(phase="training")
        self._started: float | None = None

    def _play(self, requests: Iterable[Request]) -> Iterator[tuple[Request, list[Outcome]]]:
        return ((request, self._evaluator(request)) for request in requests)

    def _report(self, **changes: Any) -> None:
        self._started = self._started or time.monotonic()
        self._progress = self._progress.model_copy(update=changes | {"seconds": time.monotonic() - self._started})
        self._job.report_progress(self._progress)

    def on_heartbeat(self, step: int) -> None:
        self._report(step=step)

    def on_metrics(self, step: int, values: dict[str, Any]) -> None:
        append_metrics(self._job, step, values)

    def on_warning(self, message: str) -> None:
        log.warning("Warning: %s", message)
        self._report(warnings=(*self._progress.warnings, message))

    def on_checkpoint(self, snapshot: Snapshot) -> None:
        spec, step = self._job.spec, snapshot.step
        folder = self._job.checkpoint(step)
        snapshot.save(folder, spec.env, self._code, spec)
        candidate = Candidate(folder, str(step), step, weights_sha256(snapshot.weights))
        self._checkpoints.append(candidate)
        self._board.play([candidate], "validation", spec.eval.episodes)
        mean = self._board.mean(candidate, "validation")
        extras = info_means(self._board.outcomes(candidate, "validation"))
        values = {f"validation/{key}": value for key, value in extras.items()} | {"validation/mean": mean}
        append_metrics(self._job, step, values)
        self._report(step=step, validation_mean=mean)
        log.info("Checkpoint %d: validation mean %.6g over %d episodes", step, mean, spec.eval.episodes)

    def conclude(self, train_seconds: float) -> JobResult:
        self._report(phase="scoring")
        if (step := self._checkpoints[-1].step) < self._job.spec.train.total_timesteps:
            self.on_warning(f"a callback ended training at step {step:,}, short of train.total_timesteps.")
        board, last = self._board, self._checkpoints[-1]
        (pick,) = pick_each([self._checkpoints], board)
        assert pick is not None  # a failed evaluation has raised
        board.play([pick], "test", board.task.eval.test_episodes)
        board.to_scores().write(self._job.folder)
        log.info("Picked checkpoint %d: test mean %.6g", pick.step, board.mean(pick, "test"))
        return JobResult(
            status="finished",
            timesteps=last.step,
            train_seconds=train_seconds,
            engine=self._job.spec.train.engine,
            weights_sha256=last.weights_sha256,
            best_step=pick.step,
            validation_mean=board.mean(pick, "validation"),
            test_mean=board.mean(pick, "test"),
            warnings=self._progress.warnings,
            **environment(),
        )

    def close(self) -> None:
        self._evaluator.close()
