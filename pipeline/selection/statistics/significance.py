"""Decides which configs differ by more than chance explains, and what it would take to tell the others apart."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

from pipeline import stats
from pipeline.records import Gap, Interval
from pipeline.selection.statistics.estimates import Estimate, Sample, Variance, added, difference

MOST_SEEDS = 100
_POWER = 0.8


class Comparison(NamedTuple):
    """`p_value` is Holm-adjusted, and is None if nothing varied. `tied` is None if a config has a single seed."""

    p_value: float | None
    tied: bool | None


def compare_with_leader(samples: Sequence[Sample], alpha: float = stats.ALPHA) -> list[Comparison]:
    """Tests each sample against the first. The leader was picked by its mean, so Holm's correction is for all pairs."""
    found = _test_pairs(samples, list(combinations(range(len(samples)), 2)), alpha)
    own = Comparison(None, True if found else None) if len(samples[0]) > 1 else Comparison(None, None)
    return [own, *(found.get((0, j), Comparison(None, None)) for j in range(1, len(samples)))]


def gaps_of_pairs(
    samples: Sequence[Sample], pairs: Sequence[tuple[int, int]], sign: int, alpha: float = stats.ALPHA
) -> list[Gap]:
    """Tests pairs of configs on one task that were fixed beforehand, so Holm's correction is for these pairs alone."""
    found, gaps = _test_pairs(samples, pairs, alpha), []
    for i, j in pairs:
        if (i, j) in found:
            gaps.append(_gap(difference(samples[i], samples[j]), found[i, j], alpha / len(found), sign))
        else:
            gaps.append(Gap(difference=stats.mean(samples[i].by_seed) - stats.mean(samples[j].by_seed)))
    return gaps


def gaps_from_zero(estimates: Sequence[Estimate], alpha: float, sign: int = 1) -> list[Gap]:
    """Tests each estimate against zero, with Holm's correction. Seeds that show no spread allow no test."""
    p_values = [(each.p_value or 0.0) if each.seeds.value else 1.0 for each in estimates]
    return [
        _gap(each, Comparison(p, p >= alpha), alpha / len(estimates), sign)
        if each.seeds.value
        else Gap(difference=each.value)
        for each, p in zip(estimates, stats.holm(p_values), strict=True)
    ]


def _gap(estimate: Estimate, test: Comparison, alpha: float, sign: int) -> Gap:
    interval = agreeing(estimate.interval(alpha), test) if test.p_value is not None else None
    outcome: Any = "tied" if test.tied else "better" if sign * estimate.value > 0 else "worse"
    return Gap(difference=estimate.value, interval=interval, p_value=test.p_value, outcome=outcome)


def agreeing(interval: Interval, test: Comparison) -> Interval:
    """Returns the interval of a gap, made to reach zero if the test finds a tie, and to stop at zero if it does not.

    Holm's correction has no interval of its own, so the interval that is given has Bonferroni's.
    """
    near, far = sorted(interval, key=abs)
    return interval if (near * far <= 0) == test.tied else (min(0.0, far), max(0.0, far))


def _test_pairs(
    samples: Sequence[Sample], pairs: Sequence[tuple[int, int]], alpha: float
) -> dict[tuple[int, int], Comparison]:
    """Seeds that all score alike show nothing of their spread, so the chance of so clean a split bounds their p-value.

    It bounds every p-value at a lower `alpha`, which is that of one look among several. So far into the tail, a t-test
    fails on scores that have two humps.
    """
    gaps = {(i, j): difference(samples[i], samples[j]) for i, j in pairs if min(len(samples[i]), len(samples[j])) > 1}
    p_values, chances = [gap.p_value for gap in gaps.values()], []
    for ((i, j), gap), p in zip(gaps.items(), p_values, strict=True):
        least = _cleanest_split(samples[i], samples[j]) if alpha < stats.ALPHA or not gap.seeds.value else 0.0
        chances.append(1.0 if _are_equal(samples[i], samples[j]) else max(p or 0.0, least))
    return {
        pair: Comparison(None if p is None else adjusted, adjusted >= alpha)
        for pair, p, adjusted in zip(gaps, p_values, stats.holm(chances), strict=True)
    }


def _are_equal(a: Sample, b: Sample) -> bool:
    return math.isclose(stats.mean(a.by_seed), stats.mean(b.by_seed), rel_tol=1e-9)


def _cleanest_split(a: Sample, b: Sample) -> float:
    """The least p-value that a permutation test of the seeds can give."""
    return 2 / math.comb(len(a) + len(b), len(a))


def seeds_to_settle(a: Sample, b: Sample, tests: int = 1) -> int | None:
    """Returns the seeds for each side that would detect the observed gap four times in five, among that many tests.

    It returns None if `MOST_SEEDS` would not, on these test episodes.
    """
    gap, alpha = difference(a, b), stats.ALPHA / tests  # the level of Holm's first step
    for seeds in range(2, 2 if _are_equal(a, b) else MOST_SEEDS + 1):
        spread = added([Variance(stats.variance(each.by_seed) / seeds, seeds - 1) for each in (a, b)])
        can_be_significant = spread.value or 2 / math.comb(2 * seeds, seeds) < alpha
        if can_be_significant and _is_detected(gap._replace(seeds=spread), alpha):
            return seeds
    return None


def needs_more_episodes(a: Sample, b: Sample, tests: int = 1) -> bool:
    """Whether the test episodes' luck is the larger doubt, and would hide the observed gap with any number of seeds."""
    gap, alpha = difference(a, b), stats.ALPHA / tests
    return gap.episodes.value > gap.seeds.value and not _is_detected(gap._replace(seeds=Variance()), alpha)


def _is_detected(gap: Estimate, alpha: float) -> bool:
    return abs(gap.value) >= gap.margin(alpha) + gap.margin(2 * (1 - _POWER))
