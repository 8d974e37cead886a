"""The statistics behind a verdict. The unit is whatever one number of a sample stands for."""

import math
from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special  # scipy.stats would add a second to every start

ALPHA = 0.05
Sample = Sequence[float]


def mean(sample: Sample) -> float:
    """Exactly rounded, so that the order of the sample cannot break a tie."""
    return math.fsum(sample) / len(sample)


def t_interval(sample: Sample, alpha: float = ALPHA) -> tuple[float, float] | None:
    if len(sample) < 2:
        return None
    half = float(special.stdtrit(len(sample) - 1, 1 - alpha / 2)) * math.sqrt(_variance(sample) / len(sample))
    return mean(sample) - half, mean(sample) + half


def wilson_interval(share: float, trials: int) -> tuple[float, float]:
    z = float(special.ndtri(1 - ALPHA / 2))
    centre, half = share + z * z / (2 * trials), z * math.sqrt(share * (1 - share) / trials + (z / (2 * trials)) ** 2)
    return max(0, (centre - half) / (1 + z * z / trials)), min(1, (centre + half) / (1 + z * z / trials))


def clustered_interval(sample: Sample, clusters: Sequence[Hashable]) -> tuple[float, float] | None:
    """Values with the same cluster count as one draw. For clusters of one size, it is the t-interval of their means."""
    groups: dict[Hashable, list[float]] = {}
    for cluster, value in zip(clusters, sample, strict=True):
        groups.setdefault(cluster, []).append(value)
    if len({len(group) for group in groups.values()}) == 1:
        return t_interval([mean(group) for group in groups.values()])
    centre, size = mean(sample), len(sample) / len(groups)
    return t_interval([centre + (math.fsum(group) - len(group) * centre) / size for group in groups.values()])


def _variance(sample: Sample) -> float:
    """Zero when the values differ by rounding alone."""
    if math.isclose(min(sample), max(sample), rel_tol=1e-9):
        return 0.0
    return float(np.var(sample, ddof=1))


def welch_p(a: Sample, b: Sample) -> float | None:
    """Two-sided. None where the test says nothing: a single value, or no variance on either side."""
    if min(len(a), len(b)) < 2:
        return None
    error, freedom = _welch(a, b)
    return float(2 * special.stdtr(freedom, -abs(mean(a) - mean(b)) / error)) if error else None


def welch_interval(a: Sample, b: Sample, alpha: float) -> tuple[float, float] | None:
    """Of the first mean less the second."""
    if min(len(a), len(b)) < 2:
        return None
    error, freedom = _welch(a, b)
    half = float(special.stdtrit(freedom, 1 - alpha / 2)) * error
    return mean(a) - mean(b) - half, mean(a) - mean(b) + half


def _welch(a: Sample, b: Sample) -> tuple[float, float]:
    """The standard error of the difference, and its degrees of freedom."""
    error_a, error_b = _variance(a) / len(a), _variance(b) / len(b)
    if (error := error_a + error_b) == 0:
        return 0.0, 1.0
    return math.sqrt(error), 1 / ((error_a / error) ** 2 / (len(a) - 1) + (error_b / error) ** 2 / (len(b) - 1))


def holm(p_values: Sample) -> list[float]:
    adjusted, floor = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values, kind="stable")):
        floor = adjusted[index] = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted


class Comparison(NamedTuple):
    p_value: float | None
    tied: bool | None


def compare_with_leader(samples: Sequence[Sample], alpha: float = ALPHA) -> list[Comparison]:
    """Each sample against the first. The leader was picked by its mean, so Holm runs over all pairs.

    Two samples with no variance get no p-value. They are told apart only if so clean a split of the values
    would be too rare by chance, which takes four or more seeds each. A lower `alpha` is that of one look among
    several. So far into the tail Welch's test fails on two-humped scores, so that chance then bounds every p-value.
    """
    testable = [index for index, sample in enumerate(samples) if len(sample) > 1]
    if 0 not in testable:
        return [Comparison(None, None)] * len(samples)
    welch = {(i, j): welch_p(samples[i], samples[j]) for i, j in combinations(testable, 2)}
    chances = [_chance(samples[i], samples[j], p) for (i, j), p in welch.items()]
    if alpha < ALPHA:
        chances = [max(p, _cleanest_split(samples[i], samples[j])) for (i, j), p in zip(welch, chances, strict=True)]
    adjusted = dict(zip(welch, holm(chances), strict=True))
    return [Comparison(None, True)] + [
        Comparison(None if welch[0, j] is None else adjusted[0, j], adjusted[0, j] >= alpha)
        if j in testable
        else Comparison(None, None)
        for j in range(1, len(samples))
    ]


def differ_from(reference: Sample, samples: Sequence[Sample]) -> list[bool]:
    """Each sample against one that was fixed beforehand, so Holm runs over these pairs alone."""
    chances = [_chance(reference, each, welch_p(reference, each)) for each in samples]
    return [p < ALPHA for p in holm(chances)]


def _chance(a: Sample, b: Sample, p_value: float | None) -> float:
    """Welch's p-value or, for two samples with no variance, the chance of so clean a split."""
    if p_value is not None:
        return p_value
    return 1.0 if math.isclose(a[0], b[0], rel_tol=1e-9) else _cleanest_split(a, b)


def _cleanest_split(a: Sample, b: Sample) -> float:
    """The least p-value that a permutation test can give."""
    return 2 / math.comb(len(a) + len(b), len(a))


def seeds_to_settle(a: Sample, b: Sample) -> int | None:
    """Seeds for each side that would detect the observed gap four times in five. None if there is no gap."""
    gap = mean(a) - mean(b)
    if math.isclose(mean(a), mean(b), rel_tol=1e-9):
        return None
    z = float(special.ndtri(1 - ALPHA / 2) + special.ndtri(0.8))
    return math.ceil(z**2 * (_variance(a) + _variance(b)) / gap**2) + 1


def iqm(values: np.ndarray) -> np.ndarray:
    """The mean of the middle half, along the last axis."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(axis=-1)


def stratified_iqm(strata: Sequence[Sample], resamples: int = 5000) -> tuple[float, tuple[float, float] | None]:
    """The IQM of all values, and a percentile interval from resampling within each stratum."""
    estimate = float(iqm(np.concatenate(strata)))
    if min(map(len, strata)) < 2:
        return estimate, None
    generator = np.random.default_rng(0)
    draws = np.concatenate([generator.choice(sorted(s), (resamples, len(s))) for s in strata], axis=1)
    low, high = np.quantile(iqm(draws), [ALPHA / 2, 1 - ALPHA / 2])
    return estimate, (float(low), float(high))


def sum_to_zero(rewards: Sequence[Sample]) -> bool:
    """`rewards` has a row for each episode or step, and a column for each agent."""
    table = np.array(rewards, float, ndmin=2)
    return bool(np.square(table.sum(axis=1)).sum() < 0.01 * np.square(table).sum())


def cancel(returns: Sequence[Sample]) -> bool:
    """Whether what one agent gains, others lose: from episode to episode, their sum is zero or hardly moves."""
    table = np.array(returns, float, ndmin=2)
    is_constant = len(table) >= 5 and table.sum(axis=1).var() < 0.05 * table.var(axis=0).sum() - 1e-12
    return sum_to_zero(returns) or bool(is_constant)
