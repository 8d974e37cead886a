"""A group sequential test: when to look at the configs' scores, at what level, and which configs get more seeds."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import scipy

from pipeline import stats
from pipeline.records import ConfigScore, baseline_of

FIRST_LOOK = 5  # with fewer seeds, even the cleanest split is too likely for a share of 5%
_GROWTH = 1.2
_SPENT = 0.045  # under normal scores; the rest of 5% is for other shapes
_SIMULATIONS = 20_000


def looks(max_seeds: int) -> list[int]:
    """Seeds for each config: 5, 6, 8, 10, 12, 15 and so on."""
    counts = [min(FIRST_LOOK, max_seeds)]
    while counts[-1] < max_seeds:
        counts.append(min(max_seeds, math.ceil(counts[-1] * _GROWTH)))
    return counts


@cache
def alpha_per_look(max_seeds: int | None) -> float:
    """Pocock's constant level. It is found by a seeded simulation, since his tables are for a known variance."""
    if max_seeds is None or len(counts := looks(max_seeds)) == 1:
        return stats.ALPHA
    scores = np.random.default_rng(0).standard_normal((2, _SIMULATIONS, max_seeds), np.float32)
    lowest = np.ones(_SIMULATIONS)
    for count in counts:
        means, errors = scores[..., :count].mean(axis=2), scores[..., :count].var(axis=2, ddof=1) / count
        freedom = (count - 1) * errors.sum(axis=0) ** 2 / np.square(errors).sum(axis=0)
        p_values = 2 * scipy.special.stdtr(freedom, -abs(means[0] - means[1]) / np.sqrt(errors.sum(axis=0)))
        lowest = np.minimum(lowest, p_values)
    return float(f"{np.quantile(lowest, _SPENT):.2g}")


def next_counts(ranked: Sequence[ConfigScore], max_seeds: int) -> dict[str, int]:
    """By key, the configs that are to have more seeds, with how many in all. Failed seeds count."""
    counts, schedule = {c.key: len(c.seeds) + len(c.failed_seeds) for c in ranked}, looks(max_seeds)
    if early := [key for key, count in counts.items() if count < schedule[0]]:
        return dict.fromkeys(early, schedule[0])
    baseline = baseline_of(ranked)
    undecided = [rival.key for rival in ranked if rival is not baseline and rival.is_undecided]
    fewest = min(counts[key] for key in (baseline.key, *undecided)) if undecided else max_seeds
    target = next((count for count in schedule if count > fewest), 0)
    return {key: target for key in (baseline.key, *undecided) if counts[key] < target}
