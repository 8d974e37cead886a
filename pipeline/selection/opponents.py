"""The pool that every candidate meets when `eval.score` names one policy of several."""

from collections.abc import Sequence

from pipeline.agent.manifest import read_manifest
from pipeline.errors import PipelineError
from pipeline.evaluation.score_cache import BLOCK, Candidate, Evaluate, Request
from pipeline.selection.entries import RunEntry
from pipeline.spec import TEAM


def draw_opponents(entries: Sequence[RunEntry], evaluate: Evaluate) -> list[Candidate]:
    """The last checkpoint of each run, or of `BLOCK` runs spread over the configs. `entries` share their task.

    One that cannot play is left out, or every candidate would fail against it.
    """
    task = entries[0].task
    if task.eval.score == TEAM:
        return []
    runs = sorted((entry for entry in entries if entry.candidates), key=lambda e: (e.seed or 0, e.config.key, e.name))
    finals = [max(entry.candidates, key=lambda c: (c.step, c.weights_sha256)) for entry in runs]
    pool: dict[str, Candidate] = {}
    for final in finals:
        if len(pool) < BLOCK and final.weights_sha256 not in pool:
            ((_, answer),) = evaluate([Request(final, task, "validation", range(1))])
            if not isinstance(answer, PipelineError) and len(read_manifest(final.folder)[0].policies) > 1:
                pool[final.weights_sha256] = final
    return list(pool.values())
