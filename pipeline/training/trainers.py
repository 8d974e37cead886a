"""The ways of training a learner. A new way is a `Trainer` here, and a case in `trainer_class`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from pipeline.algos.a3c import NOT_REPRODUCIBLE
from pipeline.demonstrations import cloning
from pipeline.envs.spaces import unbatch
from pipeline.learners.a3c.parameter_server import asynchronous_updates
from pipeline.learners.critic_warm_up import CriticWarmUp
from pipeline.spec import JobSpec
from pipeline.training.loop import Schedule, StoppedEarly, Trainer
from pipeline.training.resume_state import LoopState

_STEPS_IN_AN_UPDATE = 20  # of an offline algorithm, between which it can be saved


def trainer_class(spec: JobSpec) -> type[Trainer]:
    if spec.algo.traits.is_offline:
        return OfflineTrainer
    return AsynchronousTrainer if spec.workers > 1 else RolloutTrainer


class RolloutTrainer(Trainer):
    """Trains with the model's own `learn`, on any engine."""

    steps_envs = True

    def train(self, steps: int, schedule: Schedule) -> None:
        first = [each for each in self.learner.callbacks if isinstance(each, CriticWarmUp)]  # before any checkpoint
        rest = (each for each in self.learner.callbacks if each not in first)
        callbacks = [*first, _ScheduleCallback(schedule, self.restore_rng), *rest]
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


class OfflineTrainer(Trainer):
    """Trains on the demonstrations alone. Its steps are gradient steps."""

    steps_envs = False

    def train(self, steps: int, schedule: Schedule) -> None:
        model: Any = self.learner.model
        total = model.num_timesteps + steps
        if has_buffer := self.learner.spec.algo.traits.has_replay_buffer:
            model._last_obs = model._last_original_obs = self._some_observation()  # so that it resets no env
            model._setup_learn(steps, [], reset_num_timesteps=False)
        self.restore_rng()
        while (count := min(_STEPS_IN_AN_UPDATE, total - model.num_timesteps)) > 0:
            schedule.between_updates()
            model._update_current_progress_remaining(model.num_timesteps, total)
            model.train(count, model.batch_size) if has_buffer else _clone(model, count)
            model.num_timesteps += count
            if schedule.is_point_due() or model.num_timesteps == total:
                cloning.record_fit(model, model.examples)
            schedule.after_steps()
        schedule.finish()

    def _some_observation(self) -> Any:
        observations = self.learner.model.examples.dataset.observations  # type: ignore[attr-defined]
        return unbatch({key: part[:1] for key, part in observations.items()})


def _clone(model: Any, steps: int) -> None:
    model.policy.set_training_mode(True)
    model._update_learning_rate(optimizer := model.policy.optimizer)
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := cloning.loss(model, model.examples, model.examples.draw(model.batch_size))).backward()
        optimizer.step()
    model.logger.record("train/cloning_loss", loss.item())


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
