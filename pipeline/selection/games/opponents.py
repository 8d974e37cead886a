"""The pool that every candidate meets in a game, or when `eval.score` names one policy of several."""

from collections.abc import Sequence

from pipeline.agent.manifest import read_manifest
from pipeline.errors import PipelineError
from pipeline.evaluation.score_cache import BLOCK, Candidate, Evaluate, Request
from pipeline.selection.entries import RunEntry
from pipeline.spec import TEAM

_GAME_OPPONENTS = 4  # each is played on every side in every episode
_SHARES = (0.5, 0.75, 0.25)  # of a run's checkpoints, from its start


def draw_opponents(entries: Sequence[RunEntry], evaluate: Evaluate) -> list[Candidate]:
    """The last checkpoint of each run, or of `BLOCK` runs spread over the configs. `entries` share their task.

    One that cannot play is left out, or every candidate would fail against it.
    """
    task = entries[0].task
    if task.eval.score == TEAM and not task.eval.opponents:
        return []
    runs = sorted((entry for entry in entries if entry.candidates), key=lambda e: (e.seed or 0, e.config.key, e.name))
    by_run = [sorted(entry.candidates, key=lambda c: (c.step, c.weights_sha256)) for entry in runs]
    wanted, most = [own[-1] for own in by_run], BLOCK
    if task.eval.opponents:  # with few runs, earlier checkpoints fill it
        wanted += [own[count - 1] for share in _SHARES for own in by_run if (count := int(share * len(own)))]
        most = _GAME_OPPONENTS if sum(map(len, by_run)) > 1 else 0
    pool: dict[str, Candidate] = {}
    for each in wanted:
        if len(pool) < most and each.weights_sha256 not in pool:
            ((_, answer),) = evaluate([Request(each, task, "validation", range(1))])
            if not isinstance(answer, PipelineError) and (task.eval.opponents or _has_several_policies(each)):
                pool[each.weights_sha256] = each
    return list(pool.values())


def _has_several_policies(candidate: Candidate) -> bool:
    return len(read_manifest(candidate.folder)[0].policies) > 1
