"""Chooses a task's winner, and the checkpoint that stands for each run, on validation episodes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipeline.agent.manifest import damage_in
from pipeline.evaluation.limits import BROKEN
from pipeline.evaluation.score_cache import Candidate, ScoreCache
from pipeline.evaluation.successive_halving import contenders, pick_each, rank_by_halving
from pipeline.records import CandidateScore, TaskSelection, Tournament
from pipeline.selection.contest import contest_for
from pipeline.selection.entries import RunEntry


class Choice(NamedTuple):
    """`picks` has a checkpoint for each run, or None if it has none. `candidates` start with the winner."""

    winner: Candidate
    picks: Sequence[Candidate | None]
    candidates: tuple[CandidateScore, ...]
    tournament: Tournament | None


def choose(
    entries: Sequence[RunEntry], labels: Mapping[str, str], cache: ScoreCache, earlier: TaskSelection | None
) -> Choice | None:
    """The winner and the picks also play their test episodes. The result is None if no candidate can be scored.

    `earlier` is the result that the sweep had on the same episodes. If some of its candidates have been removed, the
    rounds keep fewer, so its winner goes through all of them rather than be cut in favour of one that it beat.
    """
    owners = {candidate: entry for entry in entries for candidate in entry.candidates}
    sources = {candidate.source for candidate in owners}
    has_lost_some = earlier and any(each.source not in sources for each in earlier.candidates)
    exempt = [each for each in owners if earlier and has_lost_some and each.source == earlier.best.source]
    names = {each: _checkpoint_label(each, entry, labels) for each, entry in owners.items()}
    lasts = [max(entry.candidates, key=lambda each: each.step) for entry in entries if entry.candidates]
    racing = [entry for entry in entries if entry.is_chosen] or entries
    while True:  # an agent that is damaged or cannot play its test episodes has failed, and the next is chosen
        picks = picks_of(entries, cache, earlier)
        ranking = rank_by_halving(
            [c for entry in racing for c in contenders(entry.candidates, cache.task.eval)], cache, exempt
        )
        failures_before = len(cache.failed)
        if final := contest_for(cache.task.eval).final(ranking, lasts, names, cache):
            ranking = list(dict.fromkeys([final.winner, *ranking]))
        chosen = [*filter(None, picks), *ranking[:1]]
        cache.failed |= {each: damage for each in chosen if (damage := damage_in(each.folder))}  # scores are cached
        cache.play(chosen, "test", cache.task.eval.test_episodes)
        if len(cache.failed) == failures_before:
            break
    passed_over = sorted(owners.keys() - {*ranking, *cache.failed}, key=lambda each: each.source)  # by eval.checkpoint
    scores = tuple(
        CandidateScore(
            source=each.source,
            job=owners[each].name,
            step=each.step,
            validation_mean=cache.mean(each, "validation"),
            episodes=len(cache.results(each, "validation")),
            rating=final.ratings.get(each) if final else None,
            weights_sha256=each.weights_sha256,
            breaks_limits=cache.excess(each) >= BROKEN,
        )
        for each in (*ranking, *passed_over)
    )
    return Choice(ranking[0], picks, scores, final.record if final else None) if ranking else None


def choose_as_before(entries: Sequence[RunEntry], cache: ScoreCache, earlier: TaskSelection) -> Choice | None:
    """Keeps the earlier choice, and has its episodes ready to be measured. The result is None if any cannot be."""
    present = {candidate.source: candidate for entry in entries for candidate in entry.candidates}
    winner, picks = present[earlier.best.source], picks_of(entries, cache, earlier)
    cache.play(list(present.values()), "validation", cache.task.eval.episodes)
    cache.play([winner], "validation", earlier.candidates[0].episodes)
    cache.play([winner, *filter(None, picks)], "test", cache.task.eval.test_episodes)
    weights = {source: candidate.weights_sha256 for source, candidate in present.items()}
    scores = tuple(c.replace(weights_sha256=weights.get(c.source, c.weights_sha256)) for c in earlier.candidates)
    return None if cache.failed else Choice(winner, picks, scores, earlier.tournament)


def picks_of(
    entries: Sequence[RunEntry], cache: ScoreCache, earlier: TaskSelection | None = None
) -> list[Candidate | None]:
    """Returns each run's best checkpoint. A run that has lost some keeps the pick that it made among them all."""
    stored = {source for config in (earlier.configs if earlier else ()) for source in config.picks}

    def eligible(entry: RunEntry) -> Sequence[Candidate]:
        if not entry.removed_steps or cache.task.eval.checkpoint == "last":
            return entry.candidates
        tested = entry.played.outcomes.get("test", {}) if entry.played and cache.can_adopt(entry.played) else {}
        usable = (each for each in entry.candidates if each not in cache.failed)
        return [each for each in usable if each.source in stored or tested.get(str(each.step))] or entry.candidates

    return pick_each([eligible(entry) for entry in entries], cache)


def _checkpoint_label(candidate: Candidate, entry: RunEntry, labels: Mapping[str, str]) -> str:
    seed = "" if entry.seed is None else f" seed={entry.seed}"
    return f"{labels[entry.config.key]}{seed}, step {candidate.step:,}"
