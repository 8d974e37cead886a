"""Successive halving: all candidates play the same validation episodes, and the better ones play more."""

from collections.abc import Sequence
from typing import Any

from pipeline.evaluation import limits
from pipeline.evaluation.score_cache import Candidate, ScoreCache
from pipeline.spec import EvalSpec

RATE = 3  # each round keeps a third of the candidates, and triples its episodes


def rounds(settings: EvalSpec) -> list[int]:
    """Returns how many episodes have been played by the end of each round: 10, 30 and 100 by default."""
    episodes = [settings.episodes]
    while episodes[-1] < settings.max_episodes:
        more = episodes[-1] * RATE
        episodes.append(more if more * 1.5 <= settings.max_episodes else settings.max_episodes)
    return episodes


def contenders(group: Sequence[Candidate], settings: EvalSpec) -> Sequence[Candidate]:
    """Returns those of a run's checkpoints that may stand for it."""
    return sorted(group, key=lambda each: each.step)[-1:] if settings.checkpoint == "last" else group


def rank_by_halving(group: Sequence[Candidate], cache: ScoreCache, exempt: Sequence[Candidate] = ()) -> list[Candidate]:
    """Returns all that did not fail, best first: by the limits, then by episodes played, since the better play more.

    A candidate in `exempt` plays every round.
    """
    left = group
    for index, episodes in enumerate(rounds(cache.task.eval)):
        if index and len(left) < 2:  # a sole candidate has nobody to race
            break
        left = _round([left], cache, episodes, cut=index > 0)[0]
        cache.play(exempt, "validation", episodes)
    return _ranking(group, cache)


def _ranking(group: Sequence[Candidate], cache: ScoreCache) -> list[Candidate]:
    """Under constraints, a leader that seems to keep them must show that on all the episodes, or give way."""
    most = cache.task.eval.max_episodes

    def key(each: Candidate) -> tuple[Any, ...]:
        return cache.excess(each), -len(cache.results(each, "validation")), _sort_key(each, cache, None)

    while True:
        ranking = sorted((candidate for candidate in group if candidate not in cache.failed), key=key)
        if not (ranking and cache.task.eval.constraints) or len(cache.results(ranking[0], "validation")) >= most:
            return ranking
        cache.play(ranking[:1], "validation", most)


def pick_each(groups: Sequence[Sequence[Candidate]], cache: ScoreCache) -> list[Candidate | None]:
    """Returns the best of each group, judged within that group alone, or None where every candidate failed.

    A pick needs no precise score, so a group stops playing once one more cut would leave a single candidate.
    """
    settings = cache.task.eval
    cache.play([each for group in groups for each in group], "validation", settings.episodes)  # for their curves
    if settings.constraints:
        return [_pick_within_limits(contenders(group, settings), cache) for group in groups]
    ranked = _round([contenders(group, settings) for group in groups], cache, settings.episodes, cut=False)
    for index, episodes in enumerate(rounds(settings)[1:]):
        undecided = [i for i, group in enumerate(ranked) if len(group) >= (2 * RATE if index else 2)]
        results = _round([ranked[i] for i in undecided], cache, episodes, cut=True)
        for i, group in zip(undecided, results, strict=True):
            ranked[i] = group
    return [group[0] if group else None for group in ranked]


def _pick_within_limits(group: Sequence[Candidate], cache: ScoreCache) -> Candidate | None:
    """The best of the group is picked from those that keep the limits on all the episodes, if any does."""
    left, settings = _round([group], cache, cache.task.eval.episodes, cut=False)[0], cache.task.eval
    confirmed: list[Candidate] = []
    while left and sum(not cache.excess(each) for each in confirmed) < 2:
        if confirmed and cache.excess(left[0], settings.episodes) >= limits.BROKEN:
            break
        confirmed += cache.play([left.pop(0)], "validation", settings.max_episodes)
    return min(confirmed, key=lambda each: _sort_key(each, cache, None), default=None)


def _round(groups: Sequence[Sequence[Candidate]], cache: ScoreCache, episodes: int, cut: bool) -> list[list[Candidate]]:
    def promoted(group: Sequence[Candidate]) -> list[Candidate]:
        usable = [candidate for candidate in group if candidate not in cache.failed]
        return usable[: max(2, len(group) // RATE)] if cut else usable

    while True:  # a candidate that fails gives its place to the next in line
        remaining = [promoted(group) for group in groups]
        everyone = [candidate for group in remaining for candidate in group]
        if len(cache.play(everyone, "validation", episodes)) == len(set(everyone)):
            return [sorted(group, key=lambda c: _sort_key(c, cache, episodes)) for group in remaining]


def _sort_key(candidate: Candidate, cache: ScoreCache, episodes: int | None) -> tuple[float, float, int, str, str]:
    mean = cache.mean(candidate, "validation", episodes)
    return (
        cache.excess(candidate, episodes),
        -cache.task.eval.sign * mean,
        -candidate.step,
        candidate.weights_sha256,
        candidate.source,
    )
