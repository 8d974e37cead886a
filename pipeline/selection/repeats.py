"""Finds episodes that repeat one another, so that no interval counts them as independent."""

from collections.abc import Hashable, Iterator, Sequence

from pipeline.evaluation.score_cache import EpisodeResult
from pipeline.seeds import Split
from pipeline.spec import EvalSpec
from pipeline.store import fingerprint


def clusters(settings: EvalSpec, *players: Sequence[EpisodeResult]) -> list[Hashable]:
    """For each test episode, a value that it shares with those of its scenario, and those that all played alike."""
    played: list[Hashable] = [
        tuple(each.identity for each in results) if all(each.identity for each in results) else number
        for number, results in enumerate(zip(*players, strict=True))
    ]
    if not (scenarios := _scenarios(settings, "test", len(played))):
        return played
    by_scenario: dict[str, set[Hashable]] = {}
    for scenario, own in zip(scenarios, played, strict=True):
        by_scenario.setdefault(scenario, set()).add(own)
    return [frozenset(by_scenario[scenario]) for scenario in scenarios]


def _scenarios(settings: EvalSpec, split: Split, episodes: int) -> list[str]:
    own = list(map(fingerprint, settings.scenarios_of(split)))
    return [own[number % len(own)] for number in range(episodes)] if own else []


def warnings(settings: EvalSpec, validation: Sequence[EpisodeResult], test: Sequence[EpisodeResult]) -> Iterator[str]:
    """From the winner's episodes."""
    seen = {each.identity for each in validation if each.identity}
    known = set() if settings.test_env_kwargs else set(_scenarios(settings, "validation", len(validation)))
    scenarios = _scenarios(settings, "test", len(test)) or [""] * len(test)
    if count := sum(each.identity in seen or own in known for each, own in zip(test, scenarios, strict=True)):
        fix = "For a score that holds on new data, set eval.test_env_kwargs or eval.test_scenarios."
        yield f"Warning: {count:,} of the {len(test):,} test episodes repeat validation ones. {fix}"
    expected = len(settings.scenarios_of("test")) or len(test)
    if (distinct := len(set(clusters(settings, test)))) < expected:
        what = "scenarios" if settings.scenarios_of("test") else "episodes"
        effect = "Intervals count each once" if distinct > 1 else "So there is no interval"
        yield f"Warning: the {expected:,} test {what} repeat each other, and only {distinct:,} differ. {effect}."
