"""Reads how far each trial has come, and ranks the trials by the score that they seem to be heading for."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pipeline import stats
from pipeline.auto.record import AutoRecord, Trial
from pipeline.evaluation.limits import excess
from pipeline.evaluation.score_cache import Scores
from pipeline.records import Job
from pipeline.spec import EvalSpec, JobSpec


class Checkpoint(NamedTuple):
    """`scores` are those of its validation episodes, negated if lower is better. `steps` is what those took.

    `merit` is their mean if it keeps the limits. Otherwise it is below every mean, and lower with a larger `excess`.
    """

    step: int
    scores: Sequence[float]
    steps: int
    excess: float = 0.0
    penalty: float = 0.0

    @property
    def mean(self) -> float:
        return stats.mean(self.scores)

    @property
    def merit(self) -> float:
        return self.mean - self.penalty


class Standing(NamedTuple):
    trial: Trial
    job: Job
    curve: Sequence[Checkpoint]

    @property
    def step(self) -> int:
        return self.curve[-1].step if self.curve else 0

    def spec_until(self, step: int) -> JobSpec:
        """Returns the config of an ordinary job that ends with the weights which this trial had at that step."""
        train = self.trial.spec.train
        restarts = sorted(each for each in {*train.restart_envs_at, *self.job.restarts} if each < step)
        return self.trial.spec.replace(
            train=train.replace(total_timesteps=max(1, step), restart_envs_at=tuple(restarts))
        )

    @property
    def steps_used(self) -> int:
        train = self.trial.spec.train
        taught = train.demonstration_steps if self.curve and train.demonstrations and not train.log_path else 0
        return self.step + taught + sum(each.steps for each in self.curve)

    @property
    def best(self) -> Checkpoint:
        return max(reversed(self.curve), key=lambda each: each.merit)

    @property
    def error(self) -> str | None:
        return result.error if (result := self.job.result) and result.status == "failed" else None

    @property
    def can_go_on(self) -> bool:
        """Whether it has neither failed nor been ended by a callback of the user's."""
        return not ((result := self.job.result) and result.status in ("failed", "finished"))

    @property
    def level(self) -> float:
        return _level(self.curve)

    @property
    def gain(self) -> float:
        """How much its level rose in the second half of its training."""
        return self.level - _level([each for each in self.curve if 2 * each.step <= self.step] or self.curve[:1])

    @property
    def prospect(self) -> float:
        """The level that it would reach with half that gain again. A trial that starts late thus ranks high at once."""
        return self.level + self.gain / 2


def _level(curve: Sequence[Checkpoint]) -> float:
    """Returns the mean of the two best checkpoints, so that one lucky validation counts only half."""
    return stats.mean(sorted(each.merit for each in curve)[-2:])


def standings(record: AutoRecord, folder: Path) -> list[Standing]:
    curves = [_curve(trial.job(folder), trial.spec.task.eval) for trial in record.trials]
    means = [each.mean for curve in curves for each in curve] or [0.0]
    floor, spread = min(means), (max(means) - min(means)) or 1.0

    def penalised(each: Checkpoint) -> Checkpoint:
        return each._replace(penalty=each.mean - floor + spread * math.log1p(each.excess)) if each.excess else each

    pairs = zip(record.trials, curves, strict=True)
    return [Standing(trial, trial.job(folder), list(map(penalised, curve))) for trial, curve in pairs]


def _curve(job: Job, settings: EvalSpec) -> list[Checkpoint]:
    """A trial that a callback has ended played more episodes, which are left out so that all scores compare."""
    sign, count = settings.sign, settings.episodes
    played = scores.outcomes["validation"] if (scores := Scores.find_intact(job.folder)) else {}
    return sorted(
        Checkpoint(
            int(step),
            [sign * each.score for each in results[:count]],
            sum(each.steps for each in results),
            excess((each.info for each in results[:count]), settings),
        )
        for step, results in played.items()
        if results
    )


def ranked(everyone: Sequence[Standing]) -> list[Standing]:
    """Returns the trials that have a score, by their best checkpoint. One that has since failed keeps its place."""
    scored = (each for each in everyone if each.curve)
    return sorted(scored, key=lambda each: (each.best.merit, each.level), reverse=True)
