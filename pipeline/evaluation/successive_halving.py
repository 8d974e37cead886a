"""Successive halving: all candidates play the same validation episodes, and the better ones play more."""

from collections.abc import Sequence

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
    """Returns all that did not fail, best first. Those who played the most lead, since only the better play more.

    A candidate in `exempt` plays every round.
    """
    left = group
    for index, episodes in enumerate(rounds(cache.task.eval)):
        if index and len(left) < 2:  # a sole candidate has nobody to race
            break
        left = _round([left], cache, episodes, cut=index > 0)[0]
        cache.play(exempt, "validation", episodes)
    usable = (candidate for candidate in group if candidate not in cache.failed)
    return sorted(usable, key=lambda c: (-len(cache.results(c, "validation")), _sort_key(c, cache, None)))


def pick_each(groups: Sequence[Sequence[Candidate]], cache: ScoreCache) -> list[Candidate | None]:
    """Returns the best of each group, judged within that group alone, or None where every candidate failed.

    A pick needs no precise score, so a group stops playing once one more cut would leave a single candidate.
    """
    settings = cache.task.eval
    cache.play([each for group in groups for each in group], "validation", settings.episodes)  # for their curves
    ranked = _round([contenders(group, settings) for group in groups], cache, settings.episodes, cut=False)
    for index, episodes in enumerate(rounds(settings)[1:]):
        undecided = [i for i, group in enumerate(ranked) if len(group) >= (2 * RATE if index else 2)]
        results = _round([ranked[i] for i in undecided], cache, episodes, cut=True)
        for i, group in zip(undecided, results, strict=True):
            ranked[i] = group
    return [group[0] if group else None for group in ranked]


def _round(groups: Sequence[Sequence[Candidate]], cache: ScoreCache, episodes: int, cut: bool) -> list[list[Candidate]]:
    def promoted(group: Sequence[Candidate]) -> list[Candidate]:
        usable = [candidate for candidate in group if candidate not in cache.failed]
        return usable[: max(2, len(group) // RATE)] if cut else usable

    while True:  # a candidate that fails gives its place to the next in line
        remaining = [promoted(group) for group in groups]
        everyone = [candidate for group in remaining for candidate in group]
        if len(cache.play(everyone, "validation", episodes)) == len(set(everyone)):
            return [sorted(group, key=lambda c: _sort_key(c, cache, episodes)) for group in remaining]


def _sort_key(candidate: Candidate, cache: ScoreCache, episodes: int | None) -> tuple[float, int, str, str]:
    mean = cache.mean(candidate, "validation", episodes)
    return -cache.task.eval.sign * mean, -candidate.step, candidate.weights_sha256, candidate.source
