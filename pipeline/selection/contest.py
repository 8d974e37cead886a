"""Holds what a selection does differently for each kind of task: the candidates' opponents, and the final."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from pipeline.agent.manifest import read_manifest
from pipeline.errors import PipelineError
from pipeline.evaluation.score_cache import BLOCK, Candidate, Evaluate, Request
from pipeline.selection.entries import RunEntry
from pipeline.selection.games import tournament
from pipeline.spec import TEAM, EvalSpec, Task

_SHARES = (0.5, 0.75, 0.25)  # of a run's checkpoints, from its start
Runs = Sequence[Sequence[Candidate]]  # each run's checkpoints, in order


class Contest(NamedTuple):
    """Up to `pool_size` of the `nominees` are every candidate's opponents. A `final` may overrule validation means."""

    pool_size: int = 0
    nominees: Callable[[Runs], Iterable[Candidate]] = lambda runs: ()
    final: Callable[..., tournament.Outcome | None] = lambda ranking, lasts, labels, cache: None


def contest_for(settings: EvalSpec) -> Contest:
    if settings.opponents:  # the pool is small, since each opponent is played on every side in every episode
        return Contest(4, _last_then_earlier, tournament.hold_among_best)
    return Contest() if settings.score == TEAM else Contest(BLOCK, _last_with_several_policies)


def _last_then_earlier(runs: Runs) -> list[Candidate]:
    earlier = [own[count - 1] for share in _SHARES for own in runs if (count := int(share * len(own)))]
    return [*(own[-1] for own in runs), *earlier] if sum(map(len, runs)) > 1 else []


def _last_with_several_policies(runs: Runs) -> Iterable[Candidate]:
    for *_, last in runs:
        with suppress(PipelineError):
            if len(read_manifest(last.folder)[0].policies) > 1:
                yield last


def draw_opponents(entries: Sequence[RunEntry], task: Task, evaluate: Evaluate) -> list[Candidate]:
    """Returns a pool that is spread over the configs. It leaves out one that cannot play, or all would fail with it."""
    runs = sorted((entry for entry in entries if entry.candidates), key=lambda e: (e.seed or 0, e.config.key, e.name))
    contest, pool = contest_for(task.eval), dict[str, Candidate]()
    for each in contest.nominees([sorted(run.candidates, key=lambda c: (c.step, c.weights_sha256)) for run in runs]):
        if len(pool) < contest.pool_size and each.weights_sha256 not in pool:
            ((_, answer),) = evaluate([Request(each, task, "validation", range(1))])
            if not isinstance(answer, PipelineError):
                pool[each.weights_sha256] = each
    return list(pool.values())
