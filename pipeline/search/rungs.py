"""Early stopping, by successive halving. A batch of trials pauses at each rung, and only the better ones go on.

All of a batch is judged together, so the outcome does not depend on which job was quicker.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeline import stats
from pipeline.records import Job
from pipeline.search.record import Score, SearchRecord, Trial


class Rung(NamedTuple):
    """A step at which trials are judged, or None for the end. The `keep` share of all that ever reached it go on."""

    step: int | None
    keep: float


def rungs(record: SearchRecord) -> list[Rung]:
    total = record.space.start.train.total_timesteps
    early = [Rung(total // 5, 1 / 3), Rung(total // 2, 1 / 2)] if record.settings.prune else []
    return [*early, Rung(None, 1)]


def is_due(job: Job, rung: Rung) -> bool:
    """Returns whether the job must run before its trial can be judged at that rung."""
    if (result := job.result) and result.status in ("finished", "failed"):
        return result.status == "failed"
    return rung.step is None or last_score(job)[0] < max(1, rung.step)


def judged(record: SearchRecord, batch: Sequence[tuple[Trial, Sequence[Job]]], rung: Rung) -> Iterator[Trial]:
    """Yields a batch's trials with their new status, once their jobs reached the rung or failed. A tie stops none."""
    measured = [_measured(trial, jobs, rung) for trial, jobs in batch]
    level = len(batch[0][0].scores)
    scores = [trial.scores[level] for trial in record.with_trials(*measured).trials if len(trial.scores) > level]
    for trial, (_, jobs) in zip(measured, batch, strict=True):
        if trial.status == "failed":
            yield trial
        elif rung.step is None:
            yield trial.replace(status="finished")
        else:
            is_behind = sum(other > trial.scores[level] for other in scores) >= math.ceil(rung.keep * len(scores))
            can_save = not all(job.has_finished for job in jobs)
            yield trial.replace(status="pruned") if is_behind and can_save else trial


def last_score(job: Job) -> tuple[int, float | None]:
    """Returns the step of the job's latest checkpoint, and its best validation mean so far."""
    curve, best = job.validation_curve, max if job.spec.eval.direction == "max" else min
    return (curve[-1][0], best(mean for _, mean in curve)) if curve else (0, None)


def _measured(trial: Trial, jobs: Sequence[Job], rung: Rung) -> Trial:
    """Adds the trial's score at the rung. It fails if any seed did, since unreliable settings are not worth finding."""
    steps = sum(result.timesteps if (result := job.result) else last_score(job)[0] for job in jobs)
    errors = [f"seed {job.spec.seed}: {r.error}" for job in jobs if (r := job.result) and r.status == "failed"]
    if errors:
        return trial.replace(status="failed", error=errors[0], timesteps=steps)
    score = Score(*map(stats.mean, zip(*(_score(job, rung) for job in jobs), strict=True)))
    return trial.replace(scores=(*trial.scores, score), timesteps=steps)


def _score(job: Job, rung: Rung) -> Score:
    means = []
    for step, mean in job.validation_curve:
        means.append(mean)
        if rung.step is not None and step >= rung.step:
            break
    picked = job.result.validation_mean if rung.step is None and job.result else None  # from more episodes
    means = means or [(job.result and job.result.validation_mean) or 0.0]  # it has finished, and its curves are lost
    sign = job.spec.eval.sign
    return Score(max(sign * mean for mean in means) if picked is None else sign * picked, sign * stats.mean(means))
