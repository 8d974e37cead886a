"""The ways of training a learner. A new way is a `Trainer` here, and a case in `trainer_class`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from stable_baselines3.common.callbacks import BaseCallback

from pipeline.algos.a3c import NOT_REPRODUCIBLE
from pipeline.learners.a3c.parameter_server import asynchronous_updates
from pipeline.spec import JobSpec
from pipeline.training.loop import Schedule, StoppedEarly, Trainer
from pipeline.training.resume_state import LoopState


def trainer_class(spec: JobSpec) -> type[Trainer]:
    return AsynchronousTrainer if spec.workers > 1 else RolloutTrainer


class RolloutTrainer(Trainer):
    """Trains with the model's own `learn`, on any engine."""

    steps_envs = True

    def train(self, steps: int, schedule: Schedule) -> None:
        callbacks = [_ScheduleCallback(schedule, self.restore_rng), *self.learner.callbacks]
        try:
            self.learner.model.learn(steps, callbacks, log_interval=None, reset_num_timesteps=False)  # type: ignore[arg-type]
        except StoppedEarly:
            for callback in self.learner.callbacks:
                callback.on_training_end()
            raise


class _ScheduleCallback(BaseCallback):
    """Passes the events of `learn` on to the schedule."""

    needs_every_step = False  # nor its locals, so the fused engine may call it less often, and `heartbeat` between

    def __init__(self, schedule: Schedule, restore_rng: Callable[[], None]) -> None:
        super().__init__()
        self._schedule, self._restore_rng, self.heartbeat = schedule, restore_rng, schedule.heartbeat

    def _on_rollout_start(self) -> None:
        self._restore_rng()
        self._restore_rng = lambda: None
        self._schedule.between_updates()

    def _on_step(self) -> bool:
        self._schedule.after_steps()
        return True

    def _on_training_end(self) -> None:
        self._restore_rng()  # if no steps were left to take
        self._schedule.finish()


class AsynchronousTrainer(Trainer):
    """Trains as A3C does: workers collect the rollouts, and this process applies their gradients."""

    steps_envs = False

    def train(self, steps: int, schedule: Schedule) -> None:
        with asynchronous_updates(self.learner, steps, schedule.warn) as apply_gradients:
            self.restore_rng()
            while self.learner.model.num_timesteps < self.learner.spec.train.total_timesteps:
                schedule.between_updates()
                apply_gradients()
                schedule.after_steps()
        schedule.finish()

    def restore(self, file: Path) -> LoopState:
        loop, reason = super().restore(file), f"{NOT_REPRODUCIBLE}, and they continued from new episodes"
        return replace(loop, inexact_reasons=[*loop.inexact_reasons, reason])
