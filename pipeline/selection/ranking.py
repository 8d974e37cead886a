"""Ranks configs across training seeds, on one task and across several."""

from collections.abc import Mapping, Sequence

from pipeline import stats
from pipeline.records import Aggregate, ConfigScore, TaskSelection
from pipeline.selection.entries import Entry

Scored = tuple[Entry, float | None]  # a run, and its pick's test mean unless it failed


def rank_configs(runs: Sequence[Scored], labels: Mapping[str, str]) -> tuple[ConfigScore, ...]:
    """Best first. A config with no finished run has no score, and appears only among the failures."""
    by_config: dict[str, list[Scored]] = {}
    for entry, score in sorted(runs, key=lambda run: (run[0].seed is None, run[0].seed, run[0].name)):
        by_config.setdefault(entry.config.key, []).append((entry, score))
    found = (_summary(labels[key], own) for key, own in by_config.items())
    configs = sorted(filter(None, found), key=lambda config: (-config.mean, config.label))
    comparisons = stats.compare_with_leader([config.scores for config in configs])
    return tuple(
        config.model_copy(update={"p_value": p_value, "tied_with_leader": tied})
        for config, (p_value, tied) in zip(configs, comparisons, strict=True)
    )


def _summary(label: str, runs: Sequence[Scored]) -> ConfigScore | None:
    finished = [entry for entry, score in runs if score is not None]
    scores = tuple(score for _, score in runs if score is not None)
    if not scores:
        return None
    return ConfigScore(
        label=label,
        jobs=tuple(entry.name for entry in finished),
        seeds=tuple(entry.seed for entry in finished),
        scores=scores,
        failed_seeds=tuple(entry.seed for entry, score in runs if score is None),
        total_timesteps=finished[0].config.settings["train.total_timesteps"],
        mean=stats.mean(scores),
        interval=stats.t_interval(scores),
        p_value=None,
        tied_with_leader=None,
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
