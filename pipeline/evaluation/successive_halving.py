"""Successive halving: all candidates play the same validation episodes, and the better ones play more."""

from collections.abc import Sequence

from pipeline.evaluation.score_cache import Candidate, ScoreCache
from pipeline.spec import EvalSpec

RATE = 3  # each round keeps a third of the field, and triples its episodes
TIE_RULE = "the later step wins, then the lower weights_sha256"


def rounds(settings: EvalSpec) -> list[int]:
    """The episodes played by the end of each round: 10, 30 and 100 by default."""
    episodes = [settings.episodes]
    while episodes[-1] < settings.max_episodes:
        more = episodes[-1] * RATE
        episodes.append(more if more * 1.5 <= settings.max_episodes else settings.max_episodes)
    return episodes


def rank_by_halving(field: Sequence[Candidate], cache: ScoreCache) -> list[Candidate]:
    """All that did not fail, best first. Those who played the most lead, since only the better play more."""
    left = field
    for index, episodes in enumerate(rounds(cache.task.eval)):
        left = _round([left], cache, episodes, cut=index > 0)[0]
    sound = (candidate for candidate in field if candidate not in cache.failed)
    return sorted(sound, key=lambda c: (-len(cache.outcomes(c, "validation")), _merit(c, cache, None)))


def pick_each(fields: Sequence[Sequence[Candidate]], cache: ScoreCache) -> list[Candidate | None]:
    """The best of each field, judged within that field alone. None where every candidate failed.

    A pick needs no precise score, so a field stops playing once one more cut would leave a single candidate.
    """
    ranked = _round(fields, cache, cache.task.eval.episodes, cut=False)
    for index, episodes in enumerate(rounds(cache.task.eval)[1:]):
        open_fields = [i for i, field in enumerate(ranked) if len(field) >= (2 * RATE if index else 2)]
        results = _round([ranked[i] for i in open_fields], cache, episodes, cut=True)
        for i, field in zip(open_fields, results, strict=True):
            ranked[i] = field
    return [field[0] if field else None for field in ranked]


def _round(fields: Sequence[Sequence[Candidate]], cache: ScoreCache, episodes: int, cut: bool) -> list[list[Candidate]]:
    def entered(field: Sequence[Candidate]) -> list[Candidate]:
        sound = [candidate for candidate in field if candidate not in cache.failed]
        return sound[: max(2, len(field) // RATE)] if cut else sound

    while True:  # a candidate that fails gives its place to the next in line
        entrants = [entered(field) for field in fields]
        everyone = [candidate for field in entrants for candidate in field]
        if len(cache.play(everyone, "validation", episodes)) == len(set(everyone)):
            return [sorted(field, key=lambda c: _merit(c, cache, episodes)) for field in entrants]


def _merit(candidate: Candidate, cache: ScoreCache, episodes: int | None) -> tuple[float, int, str, str]:
    mean = cache.mean(candidate, "validation", episodes)
    return -mean, -candidate.step, candidate.weights_sha256, candidate.source
