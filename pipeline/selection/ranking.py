"""Ranks configs across training seeds on one task."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pipeline import stats
from pipeline.evaluation.limits import mean_overshoot
from pipeline.records import ConfigScore, Interval
from pipeline.selection.curves import Learning
from pipeline.selection.entries import Config
from pipeline.selection.statistics import estimates
from pipeline.selection.statistics.sequential import FIRST_LOOK, alpha_per_look
from pipeline.selection.statistics.significance import Comparison, agreeing, compare_with_leader, gaps_of_pairs
from pipeline.spec import CompareSpec, EvalSpec

_ONE_LOOK, _DEFAULTS = CompareSpec(), EvalSpec()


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
    settings: EvalSpec = _DEFAULTS,
    compare: CompareSpec = _ONE_LOOK,
    random_mean: float | None = None,
    clusters: Sequence[int] = (),
) -> tuple[ConfigScore, ...]:
    """Best first, after those that keep the limits: of equals the one with less budget, then the quicker.

    A config with no finished run is left out. `clusters` has a number for each test episode, as in `TaskSelection`.
    """
    by_config: dict[str, list[Run]] = {}
    for run in sorted(runs, key=lambda run: (run.seed is None, run.seed, run.name)):
        by_config.setdefault(run.config.key, []).append(run)
    alpha, sign = alpha_per_look(compare.max_seeds), settings.sign
    configs = [summary for key, own in by_config.items() if (summary := _summary(labels[key], own))]
    overshoots = {config.key: mean_overshoot(config.test_info, settings.constraints) for config in configs}
    configs = [config.replace(breaks_limits=overshoots[config.key] > 0) for config in configs]
    configs.sort(
        key=lambda c: (overshoots[c.key], -sign * c.mean, c.total_timesteps, -sign * (c.curve_mean or 0), c.label)
    )
    samples = [sample_of(config, clusters) for config in configs]
    configs = [
        config.replace(interval=estimates.mean(own).interval(alpha) if len(own) > 1 else None)
        for config, own in zip(configs, samples, strict=True)
    ]

    def is_within(gap: Interval | None, one: ConfigScore, other: ConfigScore) -> bool | None:
        return _is_within(gap, one, other, compare.margin, random_mean) if gap and compare.margin else None

    names, asked = [config.label.casefold() for config in configs], (compare.against or "").casefold()
    if asked in names and len(configs) > 1:
        base = names.index(asked)
        baseline = configs[base] = configs[base].replace(is_baseline=True)
        pairs = [(index, base) for index in range(len(configs)) if index != base]
        for (index, _), gap in zip(pairs, gaps_of_pairs(samples, pairs, sign, alpha), strict=True):
            interval = gap.interval or ((gap.difference,) * 2 if gap.outcome != "untested" else None)
            found: dict[str, Any] = {
                "against_baseline": gap,
                "within_margin": is_within(interval, baseline, configs[index]),
            }
            configs[index] = configs[index].replace(**found)
        return tuple(configs)
    keeping = sum(not config.breaks_limits for config in configs)  # the others' scores are not tested
    for index, comparison in enumerate(compare_with_leader(samples[: max(1, keeping)], alpha)):
        if index and comparison.tied is not None:
            lead = estimates.difference(samples[0], samples[index]).interval(alpha / (keeping - 1))
            found = {"gap_interval": lead, "within_margin": is_within(lead, configs[0], configs[index])}
            configs[index] = configs[index].replace(**found)
        configs[index] = compared(configs[index], comparison)
    return tuple(configs)


def sample_of(config: ConfigScore, clusters: Sequence[int]) -> estimates.Sample:
    return estimates.Sample.of(config.scores, config.episode_scores, clusters)


def compared(config: ConfigScore, comparison: Comparison) -> ConfigScore:
    """Returns the config with its test against the leader, and with a gap interval that agrees with that test."""
    gap = config.gap_interval and agreeing(config.gap_interval, comparison)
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
        chose_preset="preset" in (config.given or ()),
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
