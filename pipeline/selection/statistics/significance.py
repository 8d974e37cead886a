"""Decides which configs differ by more than chance explains, and what it would take to tell the others apart."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

from pipeline import stats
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


def compare_with_reference(reference: Sample, samples: Sequence[Sample]) -> list[Comparison]:
    """Tests each sample against one that was fixed beforehand, so Holm's correction is for these pairs alone."""
    pairs = [(0, j + 1) for j in range(len(samples))]
    found = _test_pairs([reference, *samples], pairs, stats.ALPHA)
    return [found.get(pair, Comparison(None, None)) for pair in pairs]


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


def seeds_to_settle(a: Sample, b: Sample, configs: int = 2) -> int | None:
    """Returns the seeds for each side that would detect the observed gap four times in five, among that many configs.

    It returns None if `MOST_SEEDS` would not, on these test episodes.
    """
    gap, alpha = difference(a, b), stats.ALPHA / math.comb(configs, 2)  # the level of Holm's first step
    for seeds in range(2, 2 if _are_equal(a, b) else MOST_SEEDS + 1):
        spread = added([Variance(stats.variance(each.by_seed) / seeds, seeds - 1) for each in (a, b)])
        can_be_significant = spread.value or 2 / math.comb(2 * seeds, seeds) < alpha
        if can_be_significant and _is_detected(gap._replace(seeds=spread), alpha):
            return seeds
    return None


def needs_more_episodes(a: Sample, b: Sample, configs: int = 2) -> bool:
    """Whether the test episodes' luck is the larger doubt, and would hide the observed gap with any number of seeds."""
    gap, alpha = difference(a, b), stats.ALPHA / math.comb(configs, 2)
    return gap.episodes.value > gap.seeds.value and not _is_detected(gap._replace(seeds=Variance()), alpha)


def _is_detected(gap: Estimate, alpha: float) -> bool:
    return abs(gap.value) >= gap.margin(alpha) + gap.margin(2 * (1 - _POWER))
