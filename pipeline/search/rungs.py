"""Early stopping, by successive halving. A batch of trials pauses at each rung, and only the better ones go on.

All of a batch is judged together, so the outcome does not depend on which job was quicker.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline import stats
from pipeline.records import Job
from pipeline.search.record import Score, Study, Trial


class Rung(NamedTuple):
    """Trials are judged after one of so many `parts` of the budget. The `keep` share of all that got there go on."""

    parts: int
    keep: float

    def step(self, job: Job) -> int | None:
        """Returns the step from which the job is judged, or None at the end of its training."""
        return job.spec.train.total_timesteps // self.parts if self.parts > 1 else None


def rungs(study: Study) -> list[Rung]:
    return [*([Rung(5, 1 / 3), Rung(2, 1 / 2)] if study.settings.prune else []), Rung(1, 1)]


def is_due(job: Job, rung: Rung) -> bool:
    """Returns whether the job must run before its trial can be judged at that rung."""
    if (result := job.result) and result.status in ("finished", "failed"):
        return result.status == "failed"
    return (step := rung.step(job)) is None or last_score(job)[0] < max(1, step)


def judged(study: Study, batch: Sequence[Trial], folder: Path, rung: Rung) -> Study:
    """Gives a batch's trials their new status, once their jobs reached the rung or failed. A tie stops none."""
    level = len(batch[0].scores)
    study = study.with_trials(*(_measured(trial, study.jobs_by_env(trial, folder), rung) for trial in batch))
    study = _on_one_scale(study, level) if study.space.others else study
    scores = [trial.scores[level].key for trial in study.trials if len(trial.scores) > level]

    def status(trial: Trial) -> str:
        if trial.status == "failed" or rung.parts == 1:
            return "failed" if trial.status == "failed" else "finished"
        is_behind = sum(other > trial.scores[level].key for other in scores) >= math.ceil(rung.keep * len(scores))
        can_save = not all(job.has_finished for job in study.jobs(trial, folder))
        return "pruned" if is_behind and can_save else "running"

    measured = (study.trials[trial.number - 1] for trial in batch)
    return study.with_trials(*(trial.replace(status=status(trial)) for trial in measured))


def _on_one_scale(study: Study, level: int) -> Study:
    """Gives every trial that has reached a rung its score over the suite, in which each env has the same weight."""
    trials = [trial for trial in study.trials if len(trial.by_env) > level]
    if not trials:
        return study
    table = np.array([trial.by_env[level] for trial in trials])  # by trial, env and field of `Score`
    if study.has_references:
        ends = np.array([np.multiply(s.eval.sign, s.eval.reference_for(s.env.id) or ()) for s in study.space.starts])
        scaled = (table - ends[:, :1]) / (ends[:, 1:] - ends[:, :1])
    else:
        scaled = 0.5 + np.array([np.sign(own - table).sum(axis=0) for own in table]) / (2 * max(1, len(table) - 1))
    scaled[..., -1] = table[..., -1]  # the excess has no unit
    means = (Score(*(round(stats.mean(field), 12) for field in own.T)) for own in scaled)  # rounding keeps ties
    changed = (
        t.replace(scores=(*t.scores[:level], own, *t.scores[level + 1 :])) for t, own in zip(trials, means, strict=True)
    )
    return study.with_trials(*changed)


def last_score(job: Job) -> tuple[int, float | None]:
    """Returns the step of the job's latest checkpoint, and its best validation mean so far."""
    curve, best = job.validation_curve, max if job.spec.eval.direction == "max" else min
    return (curve[-1][0], best(mean for _, mean in curve)) if curve else (0, None)


def _measured(trial: Trial, by_env: Sequence[Sequence[Job]], rung: Rung) -> Trial:
    """Adds the trial's score at the rung. It fails if any seed did, since unreliable settings are not worth finding."""
    jobs = [job for own in by_env for job in own]
    steps = sum(result.timesteps if (result := job.result) else last_score(job)[0] for job in jobs)
    for job in jobs:
        if (result := job.result) and result.status == "failed":
            where = f"seed {job.spec.seed}" + f" on {job.spec.env.id}" * (len(by_env) > 1)
            return trial.replace(status="failed", error=f"{where}: {result.error}", timesteps=steps)
    scores = tuple(Score(*map(stats.mean, zip(*(_score(job, rung) for job in own), strict=True))) for own in by_env)
    added = {"by_env": (*trial.by_env, scores)} if len(scores) > 1 else {"scores": (*trial.scores, *scores)}
    return trial.replace(timesteps=steps, **added)


def _score(job: Job, rung: Rung) -> Score:
    standings, until, sign = [], rung.step(job), job.spec.eval.sign
    for step, standing in job.standings:
        standings.append(standing)
        if until is not None and step >= until:
            break
    picked = []  # from more episodes, and all that there is if the job's curves are lost
    if (result := job.result) and result.validation_mean is not None and (until is None or not standings):
        picked = [(-result.validation_excess, sign * result.validation_mean)]
    standings = standings or picked or [(0.0, 0.0)]
    kept, best = max(picked or standings[-1 if job.spec.eval.checkpoint == "last" else 0 :])
    return Score(best, stats.mean([mean for _, mean in standings]), -kept)
