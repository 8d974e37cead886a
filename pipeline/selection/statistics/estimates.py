"""Estimates of a config's score, whose uncertainty has two sources: the training seeds and the test episodes.

Every seed plays the same test episodes, so the luck of those episodes does not average out over the seeds. The scores
form a table of seeds by episodes, and a two-way analysis of variance tells the two sources apart.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from pipeline import stats

_RESAMPLES = 5000
_BISECTIONS = 30


class Variance(NamedTuple):
    """The squared standard error that one source adds to an estimate, with its degrees of freedom."""

    value: float = 0.0
    freedom: float = 1.0

    def margin(self, alpha: float) -> float:
        """Returns the half-width of the t-interval that this source alone would give."""
        return -float(scipy.special.stdtrit(self.freedom, alpha / 2)) * math.sqrt(self.value) if self.value else 0.0

    def p_value(self, gap: float) -> float:
        return float(2 * scipy.special.stdtr(self.freedom, -abs(gap) / math.sqrt(self.value)))


class Estimate(NamedTuple):
    """The two margins add in quadrature, as in Banerjee's interval, so none is narrower than the seeds' alone."""

    value: float
    seeds: Variance
    episodes: Variance

    def margin(self, alpha: float) -> float:
        return math.hypot(self.seeds.margin(alpha), self.episodes.margin(alpha))

    def interval(self, alpha: float = stats.ALPHA) -> tuple[float, float]:
        margin = self.margin(alpha)
        return self.value - margin, self.value + margin

    @property
    def p_value(self) -> float | None:
        """The two-sided level at which the interval just reaches zero, or None if nothing varies."""
        if not (sources := [each for each in (self.seeds, self.episodes) if each.value]):
            return None
        # The level lies between those of the whole variance with the most and with the fewest degrees of freedom.
        whole = sum(each.value for each in sources)
        low, high = (Variance(whole, pick(each.freedom for each in sources)).p_value(self.value) for pick in (max, min))
        for _ in range(_BISECTIONS if low < high else 0):
            middle = math.sqrt(max(low, 1e-150) * high)
            low, high = (middle, high) if self.margin(middle) > abs(self.value) else (low, middle)
        return high


@dataclass(frozen=True)
class Sample:
    """The test scores of one config's runs."""

    by_seed: Sequence[float]
    by_episode: np.ndarray  # the mean over the seeds; it is empty if the episodes' scores are not known
    residual: float  # the mean square that neither the seed nor the episode explains

    @classmethod
    def of(
        cls, means: Sequence[float], episodes: Sequence[Sequence[float]] = (), clusters: Sequence[Hashable] = ()
    ) -> "Sample":
        """`episodes` has a row for each seed. Episodes of the same cluster count as one."""
        if len(means) < 2 or not episodes or len(set(clusters)) < 2:
            return cls(means, np.empty(0), 0.0)
        table = stats.cluster_values(np.array(episodes), clusters)
        residuals = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
        return cls(means, table.mean(axis=0), float(np.square(residuals).sum() / np.prod(np.subtract(table.shape, 1))))

    def __len__(self) -> int:
        return len(self.by_seed)

    def scaled(self, zero: float, one: float) -> "Sample":
        unit = one - zero
        scores = [(score - zero) / unit for score in self.by_seed]
        return Sample(scores, (self.by_episode - zero) / unit, self.residual / unit**2)

    @property
    def seed_variance(self) -> Variance:
        return Variance(stats.variance(self.by_seed) / len(self), len(self) - 1)


def mean(sample: Sample) -> Estimate:
    """The sample needs two seeds or more, as it does in the other estimates."""
    return Estimate(stats.mean(sample.by_seed), sample.seed_variance, _episode_variance(sample.by_episode, [sample]))


def difference(a: Sample, b: Sample) -> Estimate:
    """The first mean less the second. Episodes are paired, so luck that both configs share cancels."""
    gaps = a.by_episode - b.by_episode if len(a.by_episode) == len(b.by_episode) else np.empty(0)
    gap = stats.mean(a.by_seed) - stats.mean(b.by_seed)
    return Estimate(gap, added([a.seed_variance, b.seed_variance]), _episode_variance(gaps, [a, b]))


def weighted_sum(terms: Sequence[tuple[float, Sample]]) -> Estimate:
    """A weighted sum of the means of configs on one task, which all played the same episodes."""
    samples = [sample.scaled(0, 1 / weight) for weight, sample in terms]
    are_paired = len({len(each.by_episode) for each in samples}) == 1
    by_episode = np.sum([each.by_episode for each in samples], axis=0) if are_paired else np.empty(0)
    value = math.fsum(stats.mean(each.by_seed) for each in samples)
    if min(map(len, samples)) < 2:  # nothing is known of its uncertainty
        return Estimate(value, Variance(), Variance())
    return Estimate(value, added([each.seed_variance for each in samples]), _episode_variance(by_episode, samples))


def combined(terms: Sequence[tuple[float, Estimate]]) -> Estimate:
    """A weighted sum of independent estimates, such as those from different tasks."""
    seeds = [Variance(weight**2 * each.seeds.value, each.seeds.freedom) for weight, each in terms]
    episodes = [Variance(weight**2 * each.episodes.value, each.episodes.freedom) for weight, each in terms]
    return Estimate(math.fsum(weight * each.value for weight, each in terms), added(seeds), added(episodes))


def _episode_variance(by_episode: np.ndarray, samples: Sequence[Sample]) -> Variance:
    """Each seed's own luck is taken out, since the variance between the seeds already includes it."""
    if len(by_episode) < 2:
        return Variance()
    shared = stats.variance(by_episode.tolist()) - sum(each.residual / len(each) for each in samples)
    rounding = (1e-9 * max(np.abs(each.by_episode).max() for each in samples)) ** 2
    return Variance(shared / len(by_episode), len(by_episode) - 1) if shared > rounding else Variance()


def added(parts: Sequence[Variance]) -> Variance:
    """The variance of a sum of independent terms, with Welch and Satterthwaite's degrees of freedom."""
    if not (whole := sum(each.value for each in parts)):
        return Variance()
    return Variance(whole, 1 / sum((each.value / whole) ** 2 / each.freedom for each in parts))


def iqm(values: np.ndarray) -> np.ndarray:
    """The mean of the middle half, along the last axis."""
    cut = values.shape[-1] // 4
    return np.sort(values)[..., cut : values.shape[-1] - cut].mean(axis=-1)


def stratified_iqm(tasks: Sequence[Sample]) -> tuple[float, tuple[float, float] | None]:
    """The IQM of one config's runs on all tasks, and its interval if each task has two seeds or more."""
    estimate = iqm_estimate(tasks)
    return estimate.value, estimate.interval() if min(map(len, tasks)) > 1 else None


def iqm_estimate(tasks: Sequence[Sample]) -> Estimate:
    """The IQM with its uncertainty, of which a task with a single seed leaves nothing known.

    A percentile bootstrap covers far too seldom with few seeds. So the bootstrap, which is stratified by task,
    gives only the standard error, and the interval is a t-interval.
    """
    scores = [np.sort(task.by_seed) for task in tasks]
    value = float(iqm(np.concatenate(scores)))
    if min(map(len, tasks)) < 2:
        return Estimate(value, Variance(), Variance())
    generator = np.random.default_rng(0)
    # Resampling n values shrinks their variance by (n - 1) / n, which widening them first makes up for.
    widened = [own.mean() + (own - own.mean()) * math.sqrt(len(own) / (len(own) - 1)) for own in scores]
    draws = [generator.choice(own, (_RESAMPLES, len(own))) for own in widened]
    luck = [mean(task).episodes for task in tasks]
    shifts = [generator.normal(0, math.sqrt(each.value), (_RESAMPLES, 1)) for each in luck]
    resampled = iqm(np.concatenate(draws, axis=1))
    shifted = iqm(np.concatenate([own + shift for own, shift in zip(draws, shifts, strict=True)], axis=1))
    freedom = added([task.seed_variance for task in tasks]).freedom / 2  # the IQM rests on half of the scores
    seeds = Variance(float(resampled.var()), max(freedom, min(map(len, tasks)) - 1))
    return Estimate(value, seeds, Variance(float((shifted - resampled).var()), added(luck).freedom))


def probability_of_improvement(ours: Sequence[Sample], theirs: Sequence[Sample]) -> tuple[float, tuple[float, float]]:
    """The chance that a run of ours beats one of theirs on the same task (Agarwal et al., 2021), and its interval.

    A bootstrap gives no width when one side always wins. This is a score interval, with Hanley and McNeil's variance
    in the symmetric form that Newcombe (2006) gave it.
    """
    pairs = list(zip(ours, theirs, strict=True))
    value = stats.mean([float(np.sign(np.subtract.outer(a.by_seed, b.by_seed)).mean() + 1) / 2 for a, b in pairs])
    p = np.linspace(0, 1, 2001)
    shape = (1 - p) / (2 - p) + p / (1 + p)
    variance = sum(p * (1 - p) * (1 + ((len(a) + len(b)) / 2 - 1) * shape) / (len(a) * len(b)) for a, b in pairs)
    plausible = p[np.abs(p - value) <= scipy.special.ndtri(1 - stats.ALPHA / 2) * np.sqrt(variance) / len(pairs)]
    return value, (float(plausible.min(initial=value)), float(plausible.max(initial=value)))


def performance_profile(tasks: Sequence[Sample], thresholds: np.ndarray) -> np.ndarray:
    """For each threshold, the share of a task's runs that score above it, on average over the tasks."""
    return np.mean([np.greater.outer(task.by_seed, thresholds).mean(axis=0) for task in tasks], axis=0)
