"""Chooses a game's winner by a round robin among the best checkpoints, on the seeds of validation."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, permutations
from typing import NamedTuple

import numpy as np

from pipeline import stats
from pipeline.errors import PipelineError
from pipeline.evaluation.score_cache import (
    BLOCK,
    OUTCOMES,
    Candidate,
    EpisodeResult,
    PairingRequest,
    Request,
    ScoreCache,
)
from pipeline.records import Finalist, OpponentScore, Tournament
from pipeline.selection.games import ratings
from pipeline.selection.games.ratings import Pairing
from pipeline.selection.statistics.repeats import clusters

FINALISTS = 6
_EPISODES_PER_REQUEST = 5 * BLOCK
Results = dict[tuple[int, int], list[EpisodeResult]]  # by the places of the two in the list of finalists


class Outcome(NamedTuple):
    """Every checkpoint has a rating on the finalists' scale."""

    winner: Candidate
    record: Tournament
    ratings: dict[Candidate, float]


def hold_among_best(
    ranking: Sequence[Candidate], favoured: Sequence[Candidate], labels: Mapping[Candidate, str], cache: ScoreCache
) -> Outcome | None:
    """The leader and the `favoured` get their places first, or one run's checkpoints might take them all."""
    ordered = sorted(ranking, key=lambda candidate: candidate != ranking[0] and candidate not in favoured)
    distinct: dict[str, Candidate] = {}
    for each in ordered:
        distinct.setdefault(each.weights_sha256, each)
    return hold(list(distinct.values())[:FINALISTS], labels, cache)


def hold(finalists: Sequence[Candidate], labels: Mapping[Candidate, str], cache: ScoreCache) -> Outcome | None:
    """Returns None if there is nobody to play, or if a finalist has failed, which `cache` then records."""
    if len(finalists) < 2 or not (results := _round_robin(finalists, cache)):
        return None
    largest = _largest_margin([each for own in results.values() for each in own])
    pairings = [Pairing(*pair, _distinct_points(own, largest, cache)) for pair, own in results.items()]
    fitted, size = ratings.fit(pairings, len(finalists)), len(finalists)
    order, one = sorted(range(size), key=lambda place: -round(fitted.values[place], 6)), np.eye(size)
    shares = np.full((size, size), 0.5)
    for first, second, points in pairings:
        shares[first, second], shares[second, first] = np.nanmean(points), 1 - np.nanmean(points)
    # In a game of chance most ratings are close. The one that has trained longest is then likely the least exploitable.
    close = [place for place in order if fitted.interval(one[order[0]] - one[place])[0] <= 0]
    winner = max(close, key=lambda place: finalists[place].step)
    record = Tournament(
        winner=order.index(winner) + 1,
        finalists=tuple(
            Finalist(
                source=finalists[place].source,
                label=labels[finalists[place]],
                rating=fitted.values[place],
                interval=fitted.interval(one[place]),
                points=tuple(shares[place, order]),
            )
            for place in order
        ),
        episodes=cache.task.eval.max_episodes,
        # The first was chosen by its rating, so the level allows for all pairs.
        lead_interval=fitted.interval(one[order[0]] - one[order[1]], stats.ALPHA / len(pairings)),
        cycles=tuple(tuple(order.index(place) + 1 for place in cycle) for cycle in _cycles(pairings, size)),
    )
    return Outcome(finalists[winner], record, _over_training(finalists, pairings, list(labels), cache))


def _round_robin(finalists: Sequence[Candidate], cache: ScoreCache) -> Results:
    episodes, pairs = range(cache.task.eval.max_episodes), combinations(range(len(finalists)), 2)
    chunks = [episodes[start : start + _EPISODES_PER_REQUEST] for start in episodes[::_EPISODES_PER_REQUEST]]
    requests = [
        PairingRequest(finalists[first], cache.task, "validation", chunk, (finalists[second],))
        for first, second in pairs
        for chunk in chunks
    ]
    results: Results = {}
    for request, answer in sorted(cache.evaluate(requests), key=lambda pair: pair[0].episodes.start):
        if isinstance(answer, PipelineError):
            cache.failed |= _failed_players(request, answer, cache)
            return {}
        pair = finalists.index(request.candidate), finalists.index(request.opponents[0])
        results.setdefault(pair, []).extend(answer)
    return dict(sorted(results.items()))


def _failed_players(pairing: Request, error: PipelineError, cache: ScoreCache) -> dict[Candidate, str]:
    """Each of the two plays the same episodes against itself, which shows whose failure it was."""
    first, second = pairing.candidate, pairing.opponents[0]
    alone = cache.evaluate([replace(pairing, candidate=each, opponents=(each,)) for each in (first, second)])
    failed = {request.candidate: str(answer) for request, answer in alone if isinstance(answer, PipelineError)}
    doubt = "Neither fails against itself, so this one is left out, as the later of the two finalists."
    return failed or {second: f"its games against {first.source} failed: {str(error).rstrip('.')}. {doubt}"}


def _largest_margin(results: Sequence[EpisodeResult]) -> float:
    return max(float(np.abs(each.margins).max()) for each in results) or 1.0


def _points(results: Sequence[EpisodeResult], largest: float) -> np.ndarray:
    """Returns points by episode and opponent. A win by the largest margin is 1 and a draw a half, so stakes count."""
    return 0.5 + np.mean([each.margins for each in results], axis=2) / (2 * largest)


def _distinct_points(results: Sequence[EpisodeResult], largest: float, cache: ScoreCache) -> np.ndarray:
    repeats = clusters(cache.task.eval.replace(scenarios=None, test_scenarios=None), results)
    firsts: dict[object, int] = {}
    is_first = [firsts.setdefault(cluster, number) == number for number, cluster in enumerate(repeats)]
    return np.where(is_first, _points(results, largest)[:, 0], np.nan)


def _cycles(pairings: Sequence[Pairing], size: int) -> Iterator[tuple[int, ...]]:
    """Yields each three players who beat one another in a circle, by more than chance or in their only game."""
    beats = set()
    for first, second, points in pairings:
        sample = points[np.isfinite(points)].tolist()
        low, high = stats.t_interval(sample) or sample * 2
        beats |= {(first, second)} if low > 0.5 else {(second, first)} if high < 0.5 else set()
    for a, b, c in permutations(range(size), 3):
        if a < min(b, c) and {(a, b), (b, c), (c, a)} <= beats:
            yield a, b, c


def _over_training(
    finalists: Sequence[Candidate], pairings: Sequence[Pairing], everyone: Sequence[Candidate], cache: ScoreCache
) -> dict[Candidate, float]:
    """The common opponents are rated beside the finalists, and then each checkpoint by its games against them."""
    played = {each: own for each in everyone if each not in cache.failed and (own := cache.results(each, "validation"))}
    largest = _largest_margin([each for own in played.values() for each in own])
    opponents = [*cache.task.eval.opponents, *cache.opponents]
    places = {each: place for place, each in enumerate(dict.fromkeys([*finalists, *opponents]))}
    more = [
        Pairing(places[each], places[other], points)
        for each in (each for each in places if each in played)
        for other, points in zip(opponents, _points(played[each], largest).T, strict=True)
        if other != each
    ]
    values = ratings.fit([*pairings, *more], len(places)).values
    theirs = values[[places[other] for other in opponents]] - values[: len(finalists)].mean()
    return {each: ratings.performance(_points(own, largest), theirs) for each, own in played.items()}


def opponent_scores(tested: Sequence[EpisodeResult], cache: ScoreCache) -> Iterator[OpponentScore]:
    """An episode's games share their seed, so the intervals count it as one."""
    repeats = clusters(cache.task.eval, tested)
    for name in cache.task.eval.opponents:
        shares = {outcome: stats.mean([each.info[f"{outcome}/{name}"] for each in tested]) for outcome in OUTCOMES}
        returns = [each.info[f"return/{name}"] for each in tested]
        yield OpponentScore(
            name=name,
            games=len(tested) * len(tested[0].margins[0]),
            shares=shares,
            intervals={outcome: stats.wilson_interval(share, len(set(repeats))) for outcome, share in shares.items()},
            mean_return=stats.mean(returns),
            return_interval=stats.clustered_interval(returns, repeats),
        )
