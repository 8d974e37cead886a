"""Bradley-Terry ratings, and the tournament that is rated."""

from itertools import combinations

import numpy as np
import pytest
from scipy import special

from pipeline.selection.games.ratings import ELO, Pairing, fit, performance


def test_a_score_of_three_in_four_is_191_points():
    ratings = fit([Pairing(0, 1, np.tile([1, 0.5], 50_000))], 2)
    assert ratings.values == pytest.approx([95.4, -95.4], abs=0.05)
    assert performance(np.tile([1, 0.5], (50_000, 1)), np.zeros(2)) == pytest.approx(190.8, abs=0.1)


def test_one_game_that_repeats_gives_a_finite_rating_and_no_confidence():
    ratings = fit([Pairing(0, 1, np.array([1.0, *[np.nan] * 99]))], 2)
    low, high = ratings.interval(np.array([1, -1]))
    assert low < 0 < high < 3000


@pytest.mark.parametrize(
    ("players", "episodes", "spread", "draws", "has_luck"),
    [
        (2, 20, 100, 0, False),
        (6, 200, 150, 0, False),
        (4, 20, 300, 0, False),
        (6, 200, 600, 0, False),
        (6, 50, 30, 0.8, False),
        (4, 50, 100, 0, True),
    ],
)
def test_intervals_cover_the_true_ratings(players, episodes, spread, draws, has_luck):
    """With luck, an episode's seed favours the same player in every pairing."""
    generator, covered = np.random.default_rng(0), []
    for _ in range(1000 // players):
        truth = generator.normal(0, spread, players)
        truth, luck, pairings = truth - truth.mean(), generator.random(episodes), []
        for first, second in combinations(range(players), 2):
            expected = special.expit((truth[first] - truth[second]) / ELO)
            drawn, rolls = draws * 2 * min(expected, 1 - expected), luck if has_luck else generator.random(episodes)
            points = np.mean([rolls < expected - drawn / 2, rolls < expected + drawn / 2], axis=0)
            pairings.append(Pairing(first, second, points))
        intervals = map(fit(pairings, players).interval, np.eye(players))
        covered += [low <= own <= high for own, (low, high) in zip(truth, intervals, strict=True)]
    print(f"{np.mean(covered):.1%} covered")
    assert 0.93 <= np.mean(covered) <= 0.995
