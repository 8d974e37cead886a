"""Runs a trainer, and decides when it reports progress, stores a checkpoint and saves its state.

A trainer calls the schedule, rather than return at each checkpoint, because SB3's `learn` must run in one call.
Each further call would move the end of the learning rate's schedule, reset the action noise and restart the callbacks.
"""

import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import Any, ClassVar

import torch

from pipeline.engines.devices import is_out_of_memory
from pipeline.envs.vec_env.seeded import NaNAction
from pipeline.errors import RunError, Stopped, describe
from pipeline.learners.build import Learner
from pipeline.training import resume_state
from pipeline.training.checkpoints import JobRecorder
from pipeline.training.identical_envs import IdenticalEnvsDetector
from pipeline.training.metrics import DumpedValues, training_metrics
from pipeline.training.resume_state import LoopState

log = logging.getLogger(__name__)

POINTS_PER_CURVE, _DUMPS_PER_CURVE = 100, 1000
HEARTBEAT_SECONDS = 0.5
# Between checkpoints the state is saved this often, if that takes no more than a hundredth of the time.
_SAVE_SECONDS, _SAVE_SHARE = 30.0, 0.01


@dataclass
class Trainer(ABC):
    """A way of training a learner. It counts its steps in the model's `num_timesteps`."""

    learner: Learner
    restore_rng: Callable[[], None] = lambda: None  # `train` calls it once, just before it first draws a number
    steps_envs: ClassVar[bool]  # if False, the job's own process needs only the env's spaces

    @abstractmethod
    def train(self, steps: int, schedule: "Schedule") -> None:
        """Trains for that many more steps, and calls the schedule's `between_updates`, `after_steps` and `finish`."""

    def save(self, file: Path, loop: LoopState, with_envs: bool) -> None:
        resume_state.save(file, self.learner, loop, with_envs)

    def restore(self, file: Path) -> LoopState:
        start = resume_state.restore(file, self.learner, self.steps_envs, self.learner.spec.train.total_timesteps)
        self.learner, self.restore_rng = start.learner, start.restore_rng
        return start.loop


class _Paused(Exception):
    """The job has saved its state, and the checkpoint that it was to pause at."""


class RestartEnvs(Exception):
    """The job has reached a step of `train.restart_envs_at` and has saved its state, to continue with new envs."""


class StoppedEarly(Exception):
    """`train.stop_at` or `train.patience` has made the latest checkpoint the last."""


def train(trainer: Trainer, schedule: "Schedule") -> float | None:
    """Returns the seconds spent on training itself, or None if the schedule paused it."""
    learner = trainer.learner
    try:
        trainer.train(learner.spec.train.total_timesteps - learner.model.num_timesteps, schedule)
    except _Paused:
        return None
    except StoppedEarly:
        pass
    except RestartEnvs:
        raise
    except Exception as error:
        if is_out_of_memory(error):  # testing the weights would take more
            raise
        if "device-side assert" in str(error):  # the GPU can compute nothing more, so the weights cannot be looked at
            cause = "a kernel on the GPU failed an assertion, which job.log shows. Most likely"
            raise RunError(f"{cause} {_diverged(learner)}") from error
        if isinstance(error, NaNAction) or "probability tensor" in str(error) or not _is_finite(learner):
            raise _diverged(learner) from error
        raise
    schedule.report_dumps()  # from the callbacks' own ends
    return schedule.train_seconds


def _is_finite(learner: Learner) -> bool:
    """Weights whose products overflow count as infinite: DQN's clipped gradients never take them further."""
    weights = torch.cat([weight.detach().ravel().float() for weight in learner.model.policy.parameters()])
    return bool(weights.square().isfinite().all())


def _diverged(learner: Learner) -> RunError:
    step = learner.model.num_timesteps
    fault = f"the network diverged to NaN or inf by step {step}, though the env's values were finite"
    return RunError(f"{fault}. Lower algo.learning_rate, or scale the env's values with env.normalize=true.")


class Schedule:
    """Decides when the recorder hears of progress, metrics and checkpoints, and when the state is saved to `file`.

    Training pauses at the first checkpoint from the step `pause` on. Once `stop` is set, it saves and raises `Stopped`.
    """

    def __init__(
        self, trainer: Trainer, loop: LoopState, recorder: JobRecorder, file: Path, stop: Event, pause: int | None
    ) -> None:
        self._trainer, self._learner, self._model = trainer, trainer.learner, trainer.learner.model
        self._loop, self._recorder, self.warn = loop, recorder, recorder.on_warning
        self._state_file, self._stop, self._pause_step = file, stop, pause
        settings, step = self._learner.spec.train, self._model.num_timesteps
        self._point_every = max(1, settings.total_timesteps // POINTS_PER_CURVE)
        self._checkpoint_every = settings.checkpoint_spacing
        self._next_point = _next_multiple(step, self._point_every)
        due = _next_multiple(step, self._checkpoint_every)
        self._next_checkpoint = min(loop.next_checkpoint or due, due)
        self._started, self._paused = time.monotonic(), -loop.seconds
        self._next_heartbeat, self._next_save = self._started, self._started + _SAVE_SECONDS
        self._identical_envs = IdenticalEnvsDetector(self._model)
        self._dumped = DumpedValues.of(self._model, max(1, settings.total_timesteps // _DUMPS_PER_CURVE))
        self._can_save, self._restored_step = True, step if file.exists() else None
        self._next_restart = min((each for each in settings.restart_envs_at if each > step), default=math.inf)

    @property
    def train_seconds(self) -> float:
        return time.monotonic() - self._started - self._paused

    def heartbeat(self, step: int) -> None:
        if (now := time.monotonic()) >= self._next_heartbeat:
            self._next_heartbeat = now + HEARTBEAT_SECONDS
            self._recorder.on_heartbeat(step)

    def after_steps(self) -> None:
        """Reports progress, and a point of the curves if one is due."""
        self.heartbeat(self._model.num_timesteps)
        if self.is_point_due():
            self._point()

    def between_updates(self) -> None:
        """Saves the state and stores a checkpoint if they are due, and raises if training is not to go on."""
        is_due, restarts = self._is_checkpoint_due(), self._model.num_timesteps >= self._next_restart
        if is_due or restarts or self._stop.is_set() or time.monotonic() >= self._next_save:
            self._save(with_envs=not restarts)  # first, so that no checkpoint is ever ahead of the state
            if is_due:
                if self._checkpoint():
                    raise StoppedEarly
                if self._is_pause_due():
                    raise _Paused
            if restarts and self._can_save:
                raise RestartEnvs

    def is_point_due(self) -> bool:
        """The point at the very end is never due, since it waits for the last update."""
        return self._next_point <= self._model.num_timesteps < self._learner.spec.train.total_timesteps

    def _is_checkpoint_due(self) -> bool:
        return self._model.num_timesteps >= self._next_checkpoint

    def _is_pause_due(self) -> bool:
        return self._pause_step is not None and self._model.num_timesteps >= self._pause_step

    def finish(self) -> None:
        """Stores the last checkpoint, after the last update."""
        if self._model.num_timesteps >= self._learner.spec.train.total_timesteps:
            self._save()
        self._point()
        self._checkpoint()

    def _point(self) -> None:
        step = self._model.num_timesteps
        if not _is_finite(self._learner):
            raise _diverged(self._learner)
        values = self.report_dumps(but_for=step) | training_metrics(self._model)
        self._recorder.on_metrics(step, values | {"time/fps": step / self.train_seconds})
        self._next_point = _next_multiple(step, self._point_every)
        if warning := self._identical_envs.look():
            self.warn(warning)

    def report_dumps(self, but_for: int | None = None) -> dict[str, Any]:
        """Reports what callbacks have dumped. The values of the step `but_for` are returned instead."""
        by_step = self._dumped.take()
        held = {} if but_for is None else by_step.pop(but_for, {})
        for step, values in by_step.items():
            self._recorder.on_metrics(step, values)
        return held

    def _save(self, with_envs: bool = True) -> None:
        if not _is_finite(self._learner):
            raise _diverged(self._learner)
        paused_at = time.monotonic()
        loop = replace(self._loop, seconds=self.train_seconds, next_checkpoint=int(self._next_checkpoint))
        try:
            if self._can_save and self._model.num_timesteps != self._restored_step:
                self._trainer.save(self._state_file, loop, with_envs)
        except Exception as error:
            if isinstance(error, OSError | RunError) or is_out_of_memory(error):
                raise
            self._can_save = False
            self.warn(f"its state cannot be pickled, so a resume would not be exact: {describe(error)}")
        spent = time.monotonic() - paused_at
        self._paused += spent
        self._next_save = time.monotonic() + max(_SAVE_SECONDS, spent / _SAVE_SHARE)
        if self._stop.is_set():
            self._recorder.on_heartbeat(self._model.num_timesteps)
            log.info("Stopped at step %d.", self._model.num_timesteps)
            raise Stopped("it was stopped by SIGTERM.")

    def _checkpoint(self) -> bool:
        paused_at = time.monotonic()
        is_last = self._recorder.on_checkpoint(self._learner.snapshot())
        self._paused += time.monotonic() - paused_at
        self._next_checkpoint = _next_multiple(self._model.num_timesteps, self._checkpoint_every)
        return is_last


def _next_multiple(step: int, interval: int) -> int:
    return (step // interval + 1) * interval
