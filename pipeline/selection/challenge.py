"""Has a sweep's winner and the registry's champion play the same episodes, and says whether the winner is better."""

from pipeline.errors import RunError
from pipeline.evaluation.score_cache import Candidate, ScoreCache
from pipeline.records import Match
from pipeline.seeds import Split
from pipeline.selection.baselines import compared
from pipeline.selection.wording.numbers import counted, number, span


def on_test(winner: Candidate, champion: Candidate, cache: ScoreCache, needs_significance: bool) -> tuple[bool, Match]:
    """Returns whether the winner is better on the test episodes. It was chosen on those of validation."""
    settings = cache.task.eval
    _play([winner, champion], "test", settings.test_episodes, cache)
    paired = compared("", cache.results(winner, "test"), cache.results(champion, "test"), settings)
    match = Match(
        split="test",
        episodes=settings.test_episodes,
        winner_mean=cache.mean(winner, "test"),
        champion_mean=paired.test_mean,
        interval=paired.interval,
        champion_breaks_limits=not paired.keeps_limits,
    )
    # Test episodes that are all alike are a deterministic env's, where any gap is real. A single one shows nothing.
    is_significant = paired.outcome == "better" and settings.test_episodes > 1
    return is_significant if needs_significance else settings.sign * paired.difference > 0, match


def validation_mean(agent: Candidate, cache: ScoreCache) -> float:
    """Returns the agent's mean over all the validation episodes that a race can use."""
    _play([agent], "validation", cache.task.eval.max_episodes, cache)
    return cache.mean(agent, "validation")


def validation_excess(agent: Candidate, cache: ScoreCache) -> float:
    _play([agent], "validation", cache.task.eval.max_episodes, cache)
    return cache.excess(agent)


def _play(agents: list[Candidate], split: Split, episodes: int, cache: ScoreCache) -> None:
    cache.play(agents, split, episodes)
    for agent, error in cache.failed.items():
        raise RunError(f"{agent.source} cannot play today's {split} episodes: {error}")


def in_words(match: Match) -> str:
    scores = f"{number(match.winner_mean)} against {number(match.champion_mean)}"
    spread = f" (95% interval of the difference {span(match.interval)})" if match.interval else ""
    return f"the best agent scores {scores} on the same {counted(match.episodes, f'{match.split} episode')}{spread}"
