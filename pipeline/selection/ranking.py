"""Ranks configs across training seeds, on one task and across several."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipeline import stats
from pipeline.records import Aggregate, ConfigScore, TaskSelection
from pipeline.selection.entries import Config


class Run(NamedTuple):
    """One training run. `score` is the test mean of its own pick, or None if it failed."""

    name: str
    config: Config
    seed: int | None
    score: float | None


def rank_configs(runs: Sequence[Run], labels: Mapping[str, str]) -> tuple[ConfigScore, ...]:
    """Best first. A config with no finished run has no score, and appears only among the failures."""
    by_config: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: (run.seed is None, run.seed, run.name)):
        by_config.setdefault(run.config.key, []).append(run)
    found = (_summary(labels[key], own) for key, own in by_config.items())
    configs = sorted(filter(None, found), key=lambda config: (-config.mean, config.label))
    comparisons = stats.compare_with_leader([config.scores for config in configs])
    return tuple(c.replace(p_value=p, tied_with_leader=tied) for c, (p, tied) in zip(configs, comparisons, strict=True))


def _summary(label: str, runs: Sequence[Run]) -> ConfigScore | None:
    finished = [run for run in runs if run.score is not None]
    scores = tuple(run.score for run in runs if run.score is not None)
    if not scores:
        return None
    config = runs[0].config
    return ConfigScore(
        label=label,
        key=config.key,
        settings=config.settings,
        jobs=tuple(run.name for run in finished),
        seeds=tuple(run.seed for run in finished),
        scores=scores,
        failed_seeds=tuple(run.seed for run in runs if run.score is None),
        total_timesteps=config.settings["train.total_timesteps"],
        mean=stats.mean(scores),
        interval=stats.t_interval(scores),
    )


def across_tasks(tasks: Sequence[TaskSelection]) -> tuple[tuple[Aggregate, ...], list[str]]:
    """The IQM of each config that ran on every task, and notes on what had to be left out."""
    if len(tasks) < 2:
        return (), []
    scaled, notes = [], []
    for task in tasks:
        floor, top = task.random_mean, max(max(config.scores) for config in task.configs)
        if floor is None or top <= floor:
            notes.append(f"{task.name} is left out of the IQM, since no run on it beat a random policy.")
        else:
            scaled.append({c.label: [(s - floor) / (top - floor) for s in c.scores] for c in task.configs})
    if len(scaled) < 2:
        return (), notes
    aggregates = []
    for label in dict.fromkeys(label for task in scaled for label in task):
        if all(label in task for task in scaled):
            iqm, interval = stats.stratified_iqm([task[label] for task in scaled])
            aggregates.append(Aggregate(label=label, iqm=iqm, interval=interval))
        else:
            notes.append(f"{label} has no IQM, since it has no score on some of the tasks.")
    return tuple(sorted(aggregates, key=lambda aggregate: (-aggregate.iqm, aggregate.label))), notes
