"""One job, start to end, in its own process: train, score each checkpoint, pick one, and test it."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from threading import Event

from pipeline import secrets
from pipeline.data import DataHasher
from pipeline.demonstrations.start import start_from_demonstrations
from pipeline.engines.devices import is_out_of_gpu_memory, is_out_of_memory, on_working_gpu, uses_gpu
from pipeline.envs.make import EnvFactory
from pipeline.envs.stalls import stalls_reported_in
from pipeline.envs.vec_env.seeded import SeededVecEnv, make_vec
from pipeline.errors import RunError, Warn, describe
from pipeline.evaluation.score_cache import Scores
from pipeline.learners.build import build_learner, policy_spaces, prepare_process
from pipeline.learners.warm_start import warm_start
from pipeline.records import Job, JobResult
from pipeline.storage import locks, store
from pipeline.training import resume_state
from pipeline.training.checkpoints import JobRecorder
from pipeline.training.loop import RestartEnvs, Schedule, Trainer, train
from pipeline.training.resume_state import AT_ONCE, NEW_EPISODES, LoopState
from pipeline.training.trainers import trainer_class
from pipeline.training.turns import TurnSchedule
from pipeline.usercode import UserCode

log = logging.getLogger(__name__)


def run_job(job: Job, cores: int = 1) -> None:
    """Starts the job, or continues from where it was stopped. `cores` is its share of the machine."""
    logging.basicConfig(format="%(asctime)s %(message)s", force=True)
    logging.getLogger("pipeline").setLevel(logging.INFO)
    spec = job.spec
    os.environ.update(spec.variables)
    prepare_process(spec.seed)
    log.info("%s on %s, seed %d. Preset: %s", spec.algo.name, spec.env.id, spec.seed, spec.preset)
    log.info("Engine: %s", spec.train.engine)
    code = UserCode(spec.sources, kept=job.folder)
    with (
        secrets.concealed_output(spec.plain()),
        _held(job) as stop,
        stalls_reported_in(job.stall_file),
        code.active(*spec.sources),
        closing(JobRecorder(job, code, stop)) as recorder,
    ):
        for name in DataHasher().changed(spec.data.training, spec.env):
            recorder.on_warning(
                f"{name} has changed since the launch, so this job may differ from its config's others."
            )
        if result := _train_and_score(job, code, cores, recorder, stop):
            job.end(result)
    if result is None:
        recorder.on_pause()  # last of all, since the job may be started again at once


def _train_and_score(job: Job, code: UserCode, cores: int, recorder: JobRecorder, stop: Event) -> JobResult | None:
    """Returns the job's result, or None if the job has paused."""
    has_scores, total = Scores.file(job.folder).exists() and not job.turn, job.spec.train.total_timesteps
    is_trained = job.checkpoints and (has_scores or int(job.checkpoints[-1].name) >= total)
    if is_trained and not job.state_file.exists():
        if not job.turn:  # the finalist of a trial that failed has only checkpoints
            recorder.on_warning("its result was lost, and has been worked out again from its checkpoints.")
        unknown: dict[str, object] = {"train_seconds": None, "exact": None, "versions": {}, "git_commit": None}
        return recorder.conclude(0, exact=False).replace(**unknown)
    while True:
        with suppress(RestartEnvs):
            return _continue(job, code, cores, recorder, stop)


def _continue(job: Job, code: UserCode, cores: int, recorder: JobRecorder, stop: Event) -> JobResult | None:
    with _training_envs(job, code, cores, recorder.on_warning) as envs:
        trainer = trainer_class(job.spec)(build_learner(job.spec, envs, code))
        loop = _restore_or_start(job, trainer, recorder.on_warning)
        model = trainer.learner.model
        log.info("Training on %s:\n%s", model.device, model.policy)
        if job.turn and NEW_EPISODES in loop.inexact_reasons:  # its finalist's config will list the step
            job.note_restart(model.num_timesteps)
            loop = replace(loop, inexact_reasons=[each for each in loop.inexact_reasons if each != NEW_EPISODES])
        for reason in dict.fromkeys(loop.inexact_reasons):
            recorder.on_warning(f"it was not resumed exactly: {reason}.")
        schedule = partial(TurnSchedule, turn, recorder.started) if (turn := job.turn) else Schedule
        train_seconds = train(trainer, schedule(trainer, loop, recorder, job.state_file, stop, job.pause_step))
    recorder.on_envs_closed(envs.closing_fault)
    if train_seconds is None:
        return None
    returns = [episode["r"] for episode in model.ep_info_buffer or ()]
    return recorder.conclude(train_seconds, not loop.inexact_reasons, returns)


@contextmanager
def _training_envs(job: Job, code: UserCode, cores: int, warn: Warn) -> Iterator[SeededVecEnv]:
    """Yields the job's envs, and holds a place on a GPU if their spaces call for one."""
    spec = job.spec
    env = spec.env if trainer_class(spec).steps_envs else spec.env.replace(n_envs=1, vec="dummy")
    if (job.turn or spec.train.restart_envs_at) and env.needs_own_process and not env.is_native:
        env = env.replace(vec="subproc")  # so that a restart also clears what the env keeps in its module
    with closing(
        make_vec(EnvFactory.for_training(spec.replace(env=env), code), spec.seed, cores, spec.train.total_timesteps)
    ) as envs:
        networks = policy_spaces(spec, envs)
        wants_gpu = any(uses_gpu(spec, observations) for observations, _ in networks)
        try:
            with on_working_gpu(spec, warn) if wants_gpu else nullcontext():
                yield envs
        except RuntimeError as error:
            if not is_out_of_gpu_memory(error):
                raise
            fix = "Resume with a lower n_jobs, or start again with a lower algo.batch_size or algo.buffer_size."
            raise RunError(f"the GPU ran out of memory. {fix}") from error


@contextmanager
def _held(job: Job) -> Iterator[Event]:
    """Locks the job's folder, and yields an event that SIGTERM sets."""
    stop = Event()
    with locks.claim(job.folder) as is_ours:
        if not is_ours:
            raise RunError("another process is running this job.")
        before = signal.signal(signal.SIGTERM, lambda *_: stop.set())
        try:
            yield stop
        finally:
            signal.signal(signal.SIGTERM, before)


def _seconds_until(job: Job, step: int) -> float:
    """Returns the seconds of training up to that step, according to the job's curves."""
    rates = [line["time/fps"] for line in job.metrics()[0] if line["step"] <= step and line.get("time/fps")]
    return step / rates[-1] if rates else 0.0


def _restore_or_start(job: Job, trainer: Trainer, warn: Warn) -> LoopState:
    """Restores the resume state, or else the last checkpoint's weights, or else those of `train.init_from`."""
    learner, reason = trainer.learner, "its resume state was missing"
    if job.state_file.exists():
        try:
            loop = trainer.restore(job.state_file)
            log.info("Resuming from step %d.", trainer.learner.model.num_timesteps)
            return loop
        except Exception as error:
            if is_out_of_memory(error):  # the state is sound
                raise
            if cause := resume_state.why_not_here(error):
                other_way = f"Or delete {store.shown(job.state_file)}, to continue from the last checkpoint's weights."
                raise RunError(f"its resume state is kept, but cannot be loaded: {cause} {other_way}") from None
            store.set_aside(job.state_file)
            reason = f"its resume state cannot be read ({describe(error)}) and is kept as .damaged-*"
            if not job.checkpoints:
                warn(f"{reason}, so it starts again.")
    if job.spec.train.demonstrations:
        start_from_demonstrations(learner)
        if job.checkpoints in ([], [job.checkpoint(0)]):  # the clone is the first checkpoint
            return LoopState(next_checkpoint=0 if job.spec.algo.traits.is_offline else AT_ONCE)
    if job.checkpoints:
        warm_start(learner, last := job.checkpoints[-1])
        learner.model.num_timesteps = int(last.name)
        resume_state.start_new_episodes(learner)
        reason += f", so only the weights of step {last.name} were kept"
        return LoopState(_seconds_until(job, int(last.name)), inexact_reasons=[reason])
    if job.spec.start:
        warm_start(learner, job.start)
        log.info("Starting from %s", job.spec.train.init_from)
    return LoopState()
