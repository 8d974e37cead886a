"""Trains a model in one unbroken call to `learn`, pausing between updates for checkpoints."""

import time
from typing import Any, Protocol

import torch
from stable_baselines3.common.callbacks import BaseCallback

from pipeline.agent.snapshot import Snapshot
from pipeline.algos.build import Learner
from pipeline.envs.vec import NaNAction
from pipeline.errors import RunError
from pipeline.stages.metrics import training_metrics
from pipeline.stages.sameness import SamenessWatch

CHECKPOINTS = 10
POINTS_PER_CURVE = 100
HEARTBEAT_SECONDS = 0.5


class Observer(Protocol):
    def on_heartbeat(self, step: int) -> None: ...

    def on_metrics(self, step: int, values: dict[str, Any]) -> None: ...

    def on_checkpoint(self, snapshot: Snapshot) -> None: ...

    def on_warning(self, message: str) -> None: ...


def train(learner: Learner, observer: Observer) -> float:
    """Returns the seconds spent on training itself."""
    # Validating costs a tenth of the time, and NaN is caught below.
    torch.distributions.Distribution.set_default_validate_args(False)
    schedule = _Schedule(learner, observer)
    try:
        learner.model.learn(learner.spec.train.total_timesteps, [*learner.callbacks, schedule], log_interval=None)  # type: ignore[arg-type]
    except Exception as error:
        if isinstance(error, NaNAction) or "probability tensor" in str(error) or not _is_finite(learner):
            raise _diverged(learner) from error
        raise
    return schedule.train_seconds


def _is_finite(learner: Learner) -> bool:
    """Weights whose products overflow count as infinite: DQN's clipped gradients never take them further."""
    weights = torch.cat([weight.detach().ravel().float() for weight in learner.model.policy.parameters()])
    return bool(weights.square().isfinite().all())


def _diverged(learner: Learner) -> RunError:
    return RunError(
        f"the network diverged to NaN or inf by step {learner.model.num_timesteps}, though the env's values "
        "were finite. Lower algo.learning_rate, or scale the env's values with env.normalize=true."
    )


class _Schedule(BaseCallback):
    """Decides when the observer hears of progress, metrics and checkpoints."""

    def __init__(self, learner: Learner, observer: Observer) -> None:
        super().__init__()
        self._learner, self._observer = learner, observer
        settings = learner.spec.train
        self._point_every = max(1, settings.total_timesteps // POINTS_PER_CURVE)
        self._checkpoint_every = settings.checkpoint_every or -(-settings.total_timesteps // CHECKPOINTS)
        self._next_point, self._next_checkpoint = self._point_every, self._checkpoint_every
        self._started, self._paused = time.monotonic(), 0.0
        self._next_heartbeat = self._started
        self._sameness = SamenessWatch(learner.model)

    @property
    def train_seconds(self) -> float:
        return time.monotonic() - self._started - self._paused

    def _on_step(self) -> bool:
        if (now := time.monotonic()) >= self._next_heartbeat:
            self._next_heartbeat = now + HEARTBEAT_SECONDS
            self._observer.on_heartbeat(self.num_timesteps)
        # The point at the very end waits for the last update.
        if self._next_point <= self.num_timesteps < self._learner.spec.train.total_timesteps:
            self._point()
        return True

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= self._next_checkpoint:
            self._checkpoint()

    def _on_training_end(self) -> None:
        self._point()
        self._checkpoint()

    def _point(self) -> None:
        step = self.model.num_timesteps
        if not _is_finite(self._learner):
            raise _diverged(self._learner)
        values = training_metrics(self.model, self._learner.spec.env.info_keys)
        self._observer.on_metrics(step, values | {"time/fps": step / self.train_seconds})
        self._next_point = _next_multiple(step, self._point_every)
        if warning := self._sameness.look():
            self._observer.on_warning(warning)

    def _checkpoint(self) -> None:
        if not _is_finite(self._learner):
            raise _diverged(self._learner)
        paused_at = time.monotonic()
        self._observer.on_checkpoint(self._learner.snapshot())
        self._paused += time.monotonic() - paused_at
        self._next_checkpoint = _next_multiple(self.model.num_timesteps, self._checkpoint_every)


def _next_multiple(step: int, interval: int) -> int:
    return (step // interval + 1) * interval
