"""Ranks configs across training seeds, on one task and across several."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pipeline import stats
from pipeline.records import Aggregate, ConfigScore, Interval, TaskSelection
from pipeline.selection.curves import Learning
from pipeline.selection.entries import Config
from pipeline.selection.sequential import FIRST_LOOK, alpha_per_look
from pipeline.spec import CompareSpec

_ONE_LOOK = CompareSpec()


class Run(NamedTuple):
    """One training run. `score` is the test mean of its own pick, or None if it failed."""

    name: str
    config: Config
    seed: int | None
    score: float | None
    learning: Learning | None = None
    info: Mapping[str, float] = {}


def rank_configs(
    runs: Sequence[Run],
    labels: Mapping[str, str],
    sign: int = 1,
    compare: CompareSpec = _ONE_LOOK,
    random_mean: float | None = None,
) -> tuple[ConfigScore, ...]:
    """Best first: of equals the one with less budget, then the quicker. One with no finished run is left out."""
    by_config: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: (run.seed is None, run.seed, run.name)):
        by_config.setdefault(run.config.key, []).append(run)
    alpha = alpha_per_look(compare.max_seeds)
    found = (_summary(labels[key], own, alpha) for key, own in by_config.items())
    configs = sorted(
        filter(None, found), key=lambda c: (-sign * c.mean, c.total_timesteps, -sign * (c.curve_mean or 0), c.label)
    )
    ranked: list[ConfigScore] = []
    for config, (p, tied) in zip(configs, stats.compare_with_leader([c.scores for c in configs], alpha), strict=True):
        gap = stats.welch_interval(configs[0].scores, config.scores, alpha / (len(configs) - 1)) if ranked else None
        is_within = _is_within(gap, configs[0], config, compare.margin, random_mean) if gap and compare.margin else None
        ranked.append(config.replace(p_value=p, tied_with_leader=tied, gap_interval=gap, within_margin=is_within))
    return tuple(ranked)


def _is_within(
    gap: Interval, leader: ConfigScore, other: ConfigScore, margin: float, random_mean: float | None
) -> bool:
    """An interval knows nothing of failures that no seed has shown yet. So it must hold if the next plays at random."""
    seeds = min(len(leader.scores), len(other.scores))
    unseen = 0 if random_mean is None else abs(leader.mean - random_mean) / (seeds + 1)
    return seeds >= FIRST_LOOK and max(map(abs, gap)) + unseen < margin


def _summary(label: str, runs: Sequence[Run], alpha: float) -> ConfigScore | None:
    finished = [run for run in runs if run.score is not None]
    scores = tuple(run.score for run in runs if run.score is not None)
    if not scores:
        return None
    config, keys = runs[0].config, dict.fromkeys(key for run in finished for key in run.info)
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
        interval=stats.t_interval(scores, alpha),
        test_info={key: stats.mean([run.info[key] for run in finished if key in run.info]) for key in keys},
        **_mean_learning([run.learning for run in finished if run.learning]),
    )


def _mean_learning(runs: Sequence[Learning]) -> dict[str, Any]:
    """`steps_to_reach` is left out unless every seed got there."""
    columns = zip(Learning._fields, zip(*runs, strict=True), strict=False)
    means = {name: stats.mean(values) for name, values in columns if None not in values}
    return {name: round(mean) if "steps" in name else mean for name, mean in means.items()}


def across_tasks(tasks: Sequence[TaskSelection]) -> tuple[tuple[Aggregate, ...], list[str]]:
    """The IQM of each config that ran on every task, and notes on what had to be left out."""
    if len(tasks) < 2:
        return (), []
    scaled, notes = [], []
    for task in tasks:
        sign, floor = task.eval.sign, task.random_mean
        top = sign * max(sign * score for config in task.configs for score in config.scores)
        if floor is None or sign * top <= sign * floor:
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
