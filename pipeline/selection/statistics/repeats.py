"""Finds episodes that repeat one another, so that no interval counts them as independent."""

from collections.abc import Hashable, Iterator, Sequence

from pipeline import stats
from pipeline.evaluation.score_cache import EpisodeResult
from pipeline.seeds import Split
from pipeline.spec import EvalSpec
from pipeline.storage.store import fingerprint


def _identities(results: Sequence[EpisodeResult]) -> list[str | None]:
    """None for an episode that chance decided as it went. Two such that coincide are still independent."""
    outcomes: dict[str | None, set[str]] = {}
    for start, whole in filter(None, (each.identity for each in results)):
        outcomes.setdefault(start, set()).add(whole)
    is_random = any(start and len(wholes) > 1 for start, wholes in outcomes.items())
    return [each.identity[1] if each.identity and not (is_random and each.identity[0]) else None for each in results]


def clusters(settings: EvalSpec, *players: Sequence[EpisodeResult]) -> list[Hashable]:
    """For each test episode, a value that it shares with its repeats. The first player is the winner.

    Scenarios are repeats if every player played them alike. Other episodes are if the winner did.
    """
    telling = players if settings.scenarios_of("test") else players[:1]
    identities = zip(*map(_identities, telling), strict=True)
    played: list[Hashable] = [own if all(own) else number for number, own in enumerate(identities)]
    if not (scenarios := _scenarios(settings, "test", len(played))):
        return played
    by_scenario: dict[str, set[Hashable]] = {}
    for scenario, own in zip(scenarios, played, strict=True):
        by_scenario.setdefault(scenario, set()).add(own)
    return [frozenset(by_scenario[scenario]) for scenario in scenarios]


def shared_clusters(settings: EvalSpec, players: Sequence[Sequence[EpisodeResult]]) -> tuple[int, ...]:
    """Numbers the test episodes for a comparison of several players. Those that repeat for all share a number.

    A single scenario is no sample of scenarios, so its episodes count as they would without it.
    """
    if len(settings.scenarios_of("test")) == 1:
        settings = settings.replace(scenarios=None, test_scenarios=None)
    return stats.numbered(list(zip(*(clusters(settings, each) for each in players), strict=True)))


def _scenarios(settings: EvalSpec, split: Split, episodes: int) -> list[str]:
    own = list(map(fingerprint, settings.scenarios_of(split)))
    return [own[number % len(own)] for number in range(episodes)] if own else []


def warnings(settings: EvalSpec, validation: Sequence[EpisodeResult], test: Sequence[EpisodeResult]) -> Iterator[str]:
    """From the winner's episodes."""
    identities = _identities([*validation, *test])
    seen = set(filter(None, identities[: len(validation)]))
    known = set() if settings.test_env_kwargs else set(_scenarios(settings, "validation", len(validation)))
    scenarios = _scenarios(settings, "test", len(test)) or [""] * len(test)
    tested = zip(identities[len(validation) :], scenarios, strict=True)
    if count := sum(identity in seen or scenario in known for identity, scenario in tested):
        fix = "For a score that holds on new data, set eval.test_env_kwargs or eval.test_scenarios."
        yield f"Warning: {count:,} of the {len(test):,} test episodes repeat validation ones. {fix}"
    expected = len(settings.scenarios_of("test")) or len(test)
    if (distinct := len(set(clusters(settings, test)))) < expected:
        what = "scenarios" if settings.scenarios_of("test") else "episodes"
        effect = f"only {distinct:,} differ. Intervals count each once" if distinct > 1 else "so there is no interval"
        yield f"Warning: the {expected:,} test {what} repeat each other, and {effect}."
