"""Ranks configs across training seeds, on one task and across several."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pipeline import stats
from pipeline.records import Aggregate, ConfigScore, Interval, TaskSelection
from pipeline.selection.curves import Learning
from pipeline.selection.entries import Config
from pipeline.selection.statistics import estimates
from pipeline.selection.statistics.sequential import FIRST_LOOK, alpha_per_look
from pipeline.selection.statistics.significance import Comparison, compare_with_leader
from pipeline.spec import CompareSpec

LEFT_OUT = "is left out of the "  # earlier releases went on with "IQM"
_ONE_LOOK = CompareSpec()


class Run(NamedTuple):
    """One training run. `score` is the test mean of its own pick, or None if it failed."""

    name: str
    config: Config
    seed: int | None
    score: float | None
    learning: Learning | None = None
    info: Mapping[str, float] = {}
    episodes: Sequence[float] = ()  # the scores that `score` is the mean of
    pick: str | None = None


def rank_configs(
    runs: Sequence[Run],
    labels: Mapping[str, str],
    sign: int = 1,
    compare: CompareSpec = _ONE_LOOK,
    random_mean: float | None = None,
    clusters: Sequence[int] = (),
) -> tuple[ConfigScore, ...]:
    """Best first: of equals the one with less budget, then the quicker. One with no finished run is left out.

    `clusters` has a number for each test episode, as `TaskSelection.episode_clusters` does.
    """
    by_config: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: (run.seed is None, run.seed, run.name)):
        by_config.setdefault(run.config.key, []).append(run)
    alpha = alpha_per_look(compare.max_seeds)
    configs = [found for key, own in by_config.items() if (found := _summary(labels[key], own))]
    configs.sort(key=lambda c: (-sign * c.mean, c.total_timesteps, -sign * (c.curve_mean or 0), c.label))
    samples, ranked = [sample_of(config, clusters) for config in configs], list[ConfigScore]()
    for config, own, comparison in zip(configs, samples, compare_with_leader(samples, alpha), strict=True):
        gap, is_within = None, None
        if ranked and comparison.tied is not None:
            gap = estimates.difference(samples[0], own).interval(alpha / (len(configs) - 1))
            is_within = _is_within(gap, configs[0], config, compare.margin, random_mean) if compare.margin else None
        interval = estimates.mean(own).interval(alpha) if len(own) > 1 else None
        estimated = config.replace(interval=interval, gap_interval=gap, within_margin=is_within)
        ranked.append(compared(estimated, comparison))
    return tuple(ranked)


def sample_of(config: ConfigScore, clusters: Sequence[int]) -> estimates.Sample:
    return estimates.Sample.of(config.scores, config.episode_scores, clusters)


def compared(config: ConfigScore, comparison: Comparison) -> ConfigScore:
    """Returns the config with its test against the leader, and with a gap interval that agrees with that test.

    Holm's correction has no interval of its own. So the interval is made to reach zero if the configs are tied, and to
    stop at zero if they are not.
    """
    if gap := config.gap_interval:
        near, far = sorted(gap, key=abs)
        if (near * far <= 0) != comparison.tied:
            gap = min(0.0, far), max(0.0, far)
    return config.replace(p_value=comparison.p_value, tied_with_leader=comparison.tied, gap_interval=gap)


def _is_within(
    gap: Interval, leader: ConfigScore, other: ConfigScore, margin: float, random_mean: float | None
) -> bool:
    """An interval knows nothing of failures that no seed has shown yet. So it must hold if the next plays at random."""
    seeds = min(len(leader.scores), len(other.scores))
    unseen = 0 if random_mean is None else abs(leader.mean - random_mean) / (seeds + 1)
    return seeds >= FIRST_LOOK and max(map(abs, gap)) + unseen < margin


def _summary(label: str, runs: Sequence[Run]) -> ConfigScore | None:
    finished = [run for run in runs if run.score is not None]
    scores = tuple(run.score for run in runs if run.score is not None)
    if not scores:
        return None
    config, keys = runs[0].config, dict.fromkeys(key for run in finished for key in run.info)
    return ConfigScore(
        label=label,
        key=config.key,
        settings=config.settings,
        code=dict(config.code),
        given_label=config.label,
        jobs=tuple(run.name for run in finished),
        seeds=tuple(run.seed for run in finished),
        scores=scores,
        failed_seeds=tuple(run.seed for run in runs if run.score is None),
        total_timesteps=config.settings["train.total_timesteps"],
        mean=stats.mean(scores),
        interval=None,
        picks=tuple(run.pick for run in finished if run.pick),
        episode_scores=tuple(tuple(run.episodes) for run in finished) if all(r.episodes for r in finished) else (),
        test_info={key: stats.mean([run.info[key] for run in finished if key in run.info]) for key in keys},
        **_mean_learning([run.learning for run in finished if run.learning]),
    )


def _mean_learning(runs: Sequence[Learning]) -> dict[str, Any]:
    """`steps_to_reach` is left out unless every seed got there."""
    columns = zip(Learning._fields, zip(*runs, strict=True), strict=False)
    means = {name: stats.mean(values) for name, values in columns if None not in values}
    return {name: round(mean) if "steps" in name else mean for name, mean in means.items()}


Methods = Mapping[str, Mapping[str, str]]  # by label: the key of the method's config on each task, by the task's model


def methods_by_label(tasks: Sequence[TaskSelection]) -> Methods:
    """Within one sweep, the configs that have the same label on different tasks are one method."""
    methods: dict[str, dict[str, str]] = {}
    for task in tasks:
        for config in task.configs:
            methods.setdefault(config.label, {})[task.model] = config.key
    return methods


def across_tasks(
    tasks: Sequence[TaskSelection], methods: Methods | None = None
) -> tuple[tuple[Aggregate, ...], list[str]]:
    """The IQM of each method that ran on every task, and notes on what had to be left out.

    Those methods alone set the scales, so a config that ran on some of the tasks changes no other's IQM.
    """
    if len(tasks) < 2:
        return (), []
    methods = methods_by_label(tasks) if methods is None else methods
    complete = [keys for keys in methods.values() if all(task.model in keys for task in tasks)]
    scaled, notes = {}, []
    for task in tasks:
        sign, floor = task.eval.sign, task.random_mean
        scaling = [c for c in task.configs if any(keys[task.model] == c.key for keys in complete)] or task.configs
        top = sign * max(sign * score for config in scaling for score in config.scores)
        if floor is None or sign * top <= sign * floor:
            notes.append(f"{task.name} {LEFT_OUT}overall score, since no run on it beat random play.")
        else:
            scaled[task.model] = {c.key: sample_of(c, task.episode_clusters).scaled(floor, top) for c in task.configs}
    if len(scaled) < 2:
        return (), notes
    aggregates = []
    for label, keys in methods.items():
        if scaled.keys() <= keys.keys():
            iqm, interval = estimates.stratified_iqm([samples[keys[model]] for model, samples in scaled.items()])
            aggregates.append(Aggregate(label=label, iqm=iqm, interval=interval))
        elif scaled.keys() & keys.keys():
            notes.append(f"{label} has no overall score, since it has no result on some of the tasks.")
    return tuple(sorted(aggregates, key=lambda aggregate: (-aggregate.iqm, aggregate.label))), notes
