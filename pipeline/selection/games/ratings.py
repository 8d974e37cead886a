"""Ratings by the model of Bradley and Terry (1952), on Elo's scale: 400 points more are odds of ten to one."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import scipy

from pipeline import stats

ELO = 400 / math.log(10)
_NEWTON_STEPS, _TOLERANCE, _BISECTIONS, _WIDEST = 200, 1e-9, 40, 30.0


class Pairing(NamedTuple):
    """`points` are the first player's in each episode, from 0 to 1. They are NaN where an episode repeats another."""

    first: int
    second: int
    points: np.ndarray


class Ratings(NamedTuple):
    """The ratings have a mean of zero."""

    values: np.ndarray
    covariance: np.ndarray

    def interval(self, weights: np.ndarray, alpha: float = stats.ALPHA) -> tuple[float, float]:
        """Returns the interval of the weighted sum of the ratings."""
        half = scipy.special.ndtri(1 - alpha / 2) * math.sqrt(max(0, weights @ self.covariance @ weights))
        return float(weights @ self.values - half), float(weights @ self.values + half)


def fit(pairings: Sequence[Pairing], players: int) -> Ratings:
    """Fits ratings with the penalty of Firth (1993), under which a player who never loses still has a finite rating.

    The covariance is the sandwich estimate, with an episode's number as the cluster, since all pairings share its seed.
    It allows for draws, and for results that the model does not fit. Each pairing adds its leverage to the variance
    of its points, so that a few equal results, or a player who never loses, give no narrow interval.
    """
    design = np.array([np.eye(players)[each.first] - np.eye(players)[each.second] for each in pairings])
    points = np.column_stack(list(zip_longest(*(each.points for each in pairings), fillvalue=np.nan)))
    totals, counts = np.nansum(points, axis=1), np.isfinite(points).sum(axis=1)
    strengths = np.zeros(players)
    for _ in range(_NEWTON_STEPS):
        expected = scipy.special.expit(design @ strengths)
        weights = counts * expected * (1 - expected)
        inverse = np.linalg.pinv(design.T @ (design * weights[:, None]), rcond=1e-10)
        leverages = weights * (design @ inverse * design).sum(axis=1)
        step = inverse @ design.T @ (totals - counts * expected + leverages * (0.5 - expected))
        strengths += (step / 2).clip(-1, 1)  # whole steps may overshoot for ever where there is one episode
        if np.abs(step).max() < _TOLERANCE:
            break
    by_episode = design.T @ np.nan_to_num(points - expected[:, None])
    spread = by_episode @ by_episode.T + design.T @ (design * leverages[:, None])
    return Ratings(ELO * (strengths - strengths.mean()), ELO**2 * inverse @ spread @ inverse)


def performance(points: np.ndarray, opponents: np.ndarray) -> float:
    """Returns the rating that expects these `points`, by episode and opponent, against those ratings."""
    wanted, low, high = (points.sum() + 0.5) / (points.size + 1), -_WIDEST * ELO, _WIDEST * ELO
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if scipy.special.expit((middle - opponents) / ELO).mean() < wanted else (low, middle)
    return (low + high) / 2
