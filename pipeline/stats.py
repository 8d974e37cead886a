"""The statistics behind a verdict. The unit is whatever one number of a sample stands for."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
import scipy  # which imports scipy.special on first use. scipy.stats would take a second more.

ALPHA = 0.05
Sample = Sequence[float]


def mean(sample: Sample) -> float:
    """Returns the mean of an exactly rounded sum, so that the order of the sample cannot break a tie."""
    return math.fsum(sample) / len(sample)


def t_interval(sample: Sample, alpha: float = ALPHA) -> tuple[float, float] | None:
    if len(sample) < 2:
        return None
    half = float(scipy.special.stdtrit(len(sample) - 1, 1 - alpha / 2)) * math.sqrt(variance(sample) / len(sample))
    return mean(sample) - half, mean(sample) + half


def wilson_interval(share: float, trials: int) -> tuple[float, float]:
    z = float(scipy.special.ndtri(1 - ALPHA / 2))
    centre, half = share + z * z / (2 * trials), z * math.sqrt(share * (1 - share) / trials + (z / (2 * trials)) ** 2)
    return max(0, (centre - half) / (1 + z * z / trials)), min(1, (centre + half) / (1 + z * z / trials))


def clustered_interval(sample: Sample, clusters: Sequence[Hashable]) -> tuple[float, float] | None:
    """Returns the t-interval of a sample in which the values of one cluster count as one draw."""
    return t_interval(cluster_values(np.array([sample]), clusters)[0].tolist())


def cluster_values(table: np.ndarray, clusters: Sequence[Hashable]) -> np.ndarray:
    """Returns the table with one column for each cluster of its columns, and with the same mean in each row.

    If the clusters have one size, these are their means. Otherwise a larger cluster lies further from the row's mean.
    """
    numbers = np.array(numbered(clusters))
    sums, sizes = np.array([np.bincount(numbers, row) for row in table]), np.bincount(numbers)
    if sizes.min() == sizes.max():
        return sums / sizes
    centres = table.mean(axis=1, keepdims=True)
    return centres + (sums - sizes * centres) / sizes.mean()


def numbered(clusters: Sequence[Hashable]) -> tuple[int, ...]:
    """Numbers the clusters from 0, in the order in which they first appear."""
    numbers: dict[Hashable, int] = {}
    return tuple(numbers.setdefault(each, len(numbers)) for each in clusters)


def variance(sample: Sample) -> float:
    """Returns the sample variance, which is zero when the values differ by rounding alone."""
    if math.isclose(min(sample), max(sample), rel_tol=1e-9):
        return 0.0
    return float(np.var(sample, ddof=1))


def holm(p_values: Sample) -> list[float]:
    adjusted, floor = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values, kind="stable")):
        floor = adjusted[index] = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted


def sum_to_zero(rewards: Sequence[Sample]) -> bool:
    """Returns whether each row sums to about zero. A row is an episode or a step, and a column is an agent."""
    table = np.array(rewards, float, ndmin=2)
    return bool(np.square(table.sum(axis=1)).sum() < 0.01 * np.square(table).sum())


def cancel(returns: Sequence[Sample]) -> bool:
    """Returns whether one agent's gain is the others' loss: the returns' sum is zero, or hardly varies by episode."""
    table = np.array(returns, float, ndmin=2)
    is_constant = len(table) >= 5 and table.sum(axis=1).var() < 0.05 * table.var(axis=0).sum() - 1e-12
    return sum_to_zero(returns) or bool(is_constant)
