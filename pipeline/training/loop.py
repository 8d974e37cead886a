"""Trains a model in one unbroken call to `learn`, pausing between updates for checkpoints."""

import logging
import time
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any, Protocol

import torch
from stable_baselines3.common.callbacks import BaseCallback

from pipeline.agent.snapshot import Snapshot
from pipeline.engines.devices import is_out_of_memory
from pipeline.envs.vec_env.seeded import NaNAction
from pipeline.errors import RunError, Stopped, describe
from pipeline.learners.a3c.parameter_server import learn_asynchronously
from pipeline.learners.build import Learner
from pipeline.training import resume_state
from pipeline.training.identical_envs import IdenticalEnvsDetector
from pipeline.training.metrics import DumpedValues, training_metrics
from pipeline.training.resume_state import StartingPoint

log = logging.getLogger(__name__)

POINTS_PER_CURVE, _DUMPS_PER_CURVE = 100, 1000
HEARTBEAT_SECONDS = 0.5
# Between checkpoints the state is saved this often, if that takes no more than a hundredth of the time.
_SAVE_SECONDS, _SAVE_SHARE = 30.0, 0.01


class Observer(Protocol):
    def on_heartbeat(self, step: int) -> None: ...

    def on_metrics(self, step: int, values: dict[str, Any]) -> None: ...

    def on_checkpoint(self, snapshot: Snapshot) -> bool:
        """Whether training is to end here."""

    def on_warning(self, message: str) -> None: ...


class _Paused(Exception):
    """It has saved its state, and the checkpoint that it was to pause at."""


class _StoppedEarly(Exception):
    """Its latest checkpoint is its last."""


def train(start: StartingPoint, observer: Observer, file: Path, stop: Event, pause_step: int | None) -> float | None:
    """Returns the seconds spent on training itself, or None if it paused at a checkpoint from `pause_step` on.

    `file` is for the resume state. Once `stop` is set, it saves and raises `Stopped`.
    """
    learner, schedule = start.learner, _LoopCallback(start, observer, file, stop, pause_step)
    steps = learner.spec.train.total_timesteps - learner.model.num_timesteps
    try:
        if learner.spec.workers > 1:
            learn_asynchronously(learner, steps, [schedule], observer.on_warning)
        else:
            learner.model.learn(steps, [schedule, *learner.callbacks], log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
    except _Paused:
        return None
    except _StoppedEarly:
        for callback in learner.callbacks:
            callback.on_training_end()
    except Exception as error:
        if is_out_of_memory(error):  # testing the weights would take more
            raise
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


class _LoopCallback(BaseCallback):
    """Decides when the observer hears of progress, metrics and checkpoints, and when the state is saved."""

    needs_every_step = False  # nor its locals, so the fused engine may call it less often, and `heartbeat` between

    def __init__(self, start: StartingPoint, observer: Observer, file: Path, stop: Event, pause: int | None) -> None:
        super().__init__()
        self._start, self._learner, self._observer = start, start.learner, observer
        self._state_file, self._stop, self._pause_step = file, stop, pause
        settings, step = start.learner.spec.train, start.learner.model.num_timesteps
        self._point_every = max(1, settings.total_timesteps // POINTS_PER_CURVE)
        self._checkpoint_every = settings.checkpoint_spacing
        self._next_point = _next_multiple(step, self._point_every)
        due = _next_multiple(step, self._checkpoint_every)
        self._next_checkpoint = min(start.loop.next_checkpoint or due, due)
        self._started, self._paused = time.monotonic(), -start.loop.seconds
        self._next_heartbeat, self._next_save = self._started, self._started + _SAVE_SECONDS
        self._identical_envs = IdenticalEnvsDetector(start.learner.model)
        self._dumped = DumpedValues.of(start.learner.model, max(1, settings.total_timesteps // _DUMPS_PER_CURVE))
        self._has_started, self._can_save = False, True

    @property
    def train_seconds(self) -> float:
        return time.monotonic() - self._started - self._paused

    def heartbeat(self, step: int) -> None:
        if (now := time.monotonic()) >= self._next_heartbeat:
            self._next_heartbeat = now + HEARTBEAT_SECONDS
            self._observer.on_heartbeat(step)

    def _on_step(self) -> bool:
        self.heartbeat(self.num_timesteps)
        # The point at the very end waits for the last update.
        if self._next_point <= self.num_timesteps < self._learner.spec.train.total_timesteps:
            self._point()
        return True

    def _on_rollout_start(self) -> None:
        if not self._has_started:
            self._has_started = True
            self._start.restore_rng()
        is_due = self.model.num_timesteps >= self._next_checkpoint
        if is_due or self._stop.is_set() or time.monotonic() >= self._next_save:
            self._save()  # first, so that no checkpoint is ever ahead of the state
            if is_due:
                if self._checkpoint():
                    raise _StoppedEarly
                if self._pause_step is not None and self.model.num_timesteps >= self._pause_step:
                    raise _Paused

    def _on_training_end(self) -> None:
        if self.model.num_timesteps >= self._learner.spec.train.total_timesteps:
            self._save()
        self._point()
        self._checkpoint()

    def _point(self) -> None:
        step = self.model.num_timesteps
        if not _is_finite(self._learner):
            raise _diverged(self._learner)
        values = self.report_dumps(but_for=step) | training_metrics(self.model)
        self._observer.on_metrics(step, values | {"time/fps": step / self.train_seconds})
        self._next_point = _next_multiple(step, self._point_every)
        if warning := self._identical_envs.look():
            self._observer.on_warning(warning)

    def report_dumps(self, but_for: int | None = None) -> dict[str, Any]:
        """Returns the values of that step, which has a line of its own to come."""
        by_step = self._dumped.take()
        held = {} if but_for is None else by_step.pop(but_for, {})
        for step, values in by_step.items():
            self._observer.on_metrics(step, values)
        return held

    def _save(self) -> None:
        if not _is_finite(self._learner):
            raise _diverged(self._learner)
        paused_at = time.monotonic()
        loop = replace(self._start.loop, seconds=self.train_seconds, next_checkpoint=int(self._next_checkpoint))
        try:
            if self._can_save:
                resume_state.save(self._state_file, self._learner, loop)
        except Exception as error:
            if isinstance(error, OSError | RunError) or is_out_of_memory(error):
                raise
            self._can_save = False
            self._observer.on_warning(f"its state cannot be pickled, so a resume would not be exact: {describe(error)}")
        spent = time.monotonic() - paused_at
        self._paused += spent
        self._next_save = time.monotonic() + max(_SAVE_SECONDS, spent / _SAVE_SHARE)
        if self._stop.is_set():
            self._observer.on_heartbeat(self.model.num_timesteps)
            log.info("Stopped at step %d.", self.model.num_timesteps)
            raise Stopped("it was stopped by SIGTERM.")

    def _checkpoint(self) -> bool:
        paused_at = time.monotonic()
        is_last = self._observer.on_checkpoint(self._learner.snapshot())
        self._paused += time.monotonic() - paused_at
        self._next_checkpoint = _next_multiple(self.model.num_timesteps, self._checkpoint_every)
        return is_last


def _next_multiple(step: int, interval: int) -> int:
    return (step // interval + 1) * interval
