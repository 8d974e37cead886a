"""Says whether episodes keep the limits of `eval.constraints`, and by how much they miss them."""

import math
from collections.abc import Iterable, Mapping, Sequence

import scipy

from pipeline import stats
from pipeline.spec import Constraint, EvalSpec

PREFIX = "constraint/"
BROKEN = 1.0  # an `excess` from this on means that a mean is past its limit
_CONFIDENCE = 0.95


def limit_key(key: str) -> str:
    """Returns the name under which an episode's info has the constraint's value."""
    return PREFIX + key


def overshoot(value: float, constraint: Constraint, margin: float = 0.0) -> float:
    """Returns how far the value, give or take the margin, is past the limits, as a share of their size."""
    shares = ((sign * (value - limit) + margin) / (abs(limit) or 1) for sign, limit in constraint.bounds)
    return sum(share for share in shares if share > 1e-12)  # a mean of values that are all at the limit may round up


def mean_overshoot(means: Mapping[str, float], constraints: Mapping[str, Constraint]) -> float:
    return sum(overshoot(means[limit_key(key)], constraint) for key, constraint in constraints.items())


def excess(infos: Iterable[Mapping[str, float]], settings: EvalSpec) -> float:
    """Returns a measure of validation episodes by which agents rank before their scores count. Lower is better.

    It is 0 if the test's mean will probably keep the limits too, below `BROKEN` if only these episodes' mean does, and
    otherwise above it. The margin is that of a full validation, so that agents with fewer episodes compare with others.
    """
    episodes, broken, doubtful = list(infos) if settings.constraints else [], 0.0, 0.0
    for key, constraint in settings.constraints.items():
        values = [info[limit_key(key)] for info in episodes]
        broken += overshoot(stats.mean(values), constraint)
        doubtful += overshoot(stats.mean(values), constraint, _margin(values, constraint, settings))
    return BROKEN + broken if broken else doubtful / (1 + doubtful)


def _margin(values: Sequence[float], constraint: Constraint, settings: EvalSpec) -> float:
    """Returns the half-width of a one-sided prediction interval for the test's mean."""
    if len(values) < 2:
        return 0.0
    count, variance, mean = max(settings.max_episodes, len(values)), stats.variance(values), stats.mean(values)
    if min(values) == 0 < mean < (constraint.max or 0):
        # These count rare events, so a sample that has met too few of them also shows too little variance. As in
        # Wilson's interval, the variance is the one that they would have if their mean were at the limit.
        variance *= (constraint.max or 0) / mean
    quantile = float(scipy.special.stdtrit(count - 1, _CONFIDENCE))
    return quantile * math.sqrt(variance * (1 / count + 1 / settings.test_episodes))
