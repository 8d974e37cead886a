"""Has rules and stored agents play the winner's test episodes, and compares them pair by pair."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import starmap

from pipeline import stats
from pipeline.errors import PipelineError
from pipeline.evaluation.baseline import RANDOM, is_rule
from pipeline.evaluation.limits import limit_key, overshoot
from pipeline.evaluation.score_cache import (
    Answer,
    Candidate,
    EpisodeResult,
    RandomRequest,
    Request,
    RuleRequest,
    ScoreCache,
    info_means,
)
from pipeline.records import BaselineScore, Failure, LimitScore, ScenarioScore
from pipeline.selection.entries import read_candidate
from pipeline.selection.statistics.repeats import clusters, shared_clusters
from pipeline.sources import agent_folder
from pipeline.spec import Constraint, EvalSpec, SweepSpec

Played = Mapping[str, Sequence[EpisodeResult]]  # by the baseline's name


def play_baselines(
    winner: Candidate, at_random: Answer, cache: ScoreCache, sweep: SweepSpec
) -> tuple[Played, list[Failure]]:
    """`at_random` has the episodes of random play, which every selection has played already."""
    played, failures = {}, []
    for name, reference in cache.task.eval.baselines.items():
        answer = at_random if reference == RANDOM else _play(reference, winner, cache, sweep)
        if isinstance(answer, PipelineError):
            failures.append(Failure(source=reference, error=str(answer), label=f"eval.baselines.{name}"))
        else:
            played[name] = answer
    return played, failures


def _play(reference: str, winner: Candidate, cache: ScoreCache, sweep: SweepSpec) -> Answer:
    try:
        request = baseline_request(reference, Request(winner, cache.task, "test", range(0), cache.opponents), sweep)
    except PipelineError as error:
        return error
    return cache.test_like(request)


def baseline_request(reference: str, own: Request, sweep: SweepSpec) -> Request:
    """Returns the request in which that baseline takes the candidate's place."""
    if reference == RANDOM:
        return RandomRequest(**vars(own))
    if is_rule(reference):
        return RuleRequest(**vars(own), rule=reference)
    return replace(own, candidate=read_candidate(agent_folder(reference, sweep), reference))


def compared(
    name: str, winner: Sequence[EpisodeResult], own: Sequence[EpisodeResult], settings: EvalSpec
) -> BaselineScore:
    differences = [ours.score - theirs.score for ours, theirs in zip(winner, own, strict=True)]
    repeats = clusters(settings, winner, own)
    if len(set(repeats)) == 1:  # the winner's episodes are all alike, but the other's may still differ by chance
        repeats = list(shared_clusters(settings, [winner, own]))
    interval = stats.clustered_interval(differences, repeats)
    low, high = sorted(settings.sign * end for end in interval or [stats.mean(differences)] * 2)
    noise = 1e-9 * max(abs(each.score) for each in winner)  # of rounding, between two that play alike
    return BaselineScore(
        name=name,
        test_mean=stats.mean([each.score for each in own]),
        difference=stats.mean(differences),
        interval=interval,
        outcome="better" if low > noise else "worse" if high < -noise else "tied",
        test_info=info_means(own),
        limits=limit_scores(own, settings),
    )


def limit_scores(tested: Sequence[EpisodeResult], settings: EvalSpec) -> tuple[LimitScore, ...]:
    def score(key: str, constraint: Constraint) -> LimitScore:
        values = [each.info[limit_key(key)] for each in tested]
        worst = max(values, key=lambda value: max(sign * (value - limit) for sign, limit in constraint.bounds))
        interval = stats.clustered_interval(values, clusters(settings, tested)) if len(set(values)) > 1 else None
        mean = stats.mean(values)
        return LimitScore(key=key, mean=mean, interval=interval, worst=worst, is_kept=not overshoot(mean, constraint))

    return tuple(starmap(score, settings.constraints.items()))


def scenario_scores(winner: Sequence[EpisodeResult], played: Played, settings: EvalSpec) -> tuple[ScenarioScore, ...]:
    """Without scenarios, each test episode is one, if there is a baseline to compare with."""
    count = len(settings.scenarios_of("test")) or (len(winner) if played else 0)

    def mean(results: Sequence[EpisodeResult], number: int) -> float:
        return stats.mean([each.score for each in results[number::count]])

    return tuple(
        ScenarioScore(
            number=number + 1,
            options=settings.scenario("test", number),
            score=mean(winner, number),
            baselines={name: mean(own, number) for name, own in played.items()},
        )
        for number in range(count)
    )
