"""Replays some of the winner's test episodes alone, in a new process, to catch whatever the check has missed."""

import math
import re
from collections.abc import Sequence

from pipeline.agent.manifest import WRAPPER_STATE, read_manifest
from pipeline.errors import PipelineError
from pipeline.evaluation.score_cache import Candidate, ScoreCache
from pipeline.selection.wording.numbers import number
from pipeline.spec import calls

REPLAYS = 3
_NORMALIZER = re.compile(r"(gymnasium\..*[.:])?NormalizeObservation")


def why_unreliable(winner: Candidate, cache: ScoreCache) -> str | None:
    """The last episodes have the most behind them. A sequential env's could only be reached through all the others."""
    manifest, files = read_manifest(winner.folder)
    if WRAPPER_STATE not in files and any(_NORMALIZER.fullmatch(name) for name, _ in calls(manifest.env.wrappers)):
        return "the agent was stored without the statistics of NormalizeObservation. Train it again."
    recorded = cache.scores(winner, "test")
    episodes = range(len(recorded))[:REPLAYS] if cache.task.eval.is_sequential else range(len(recorded))[-REPLAYS:]
    recorded = recorded[episodes.start : episodes.stop]
    if isinstance(alone := cache.replay(winner, episodes), PipelineError):
        return f"its test episodes could not be replayed in a new process: {alone}"
    if _are_alike(alone, recorded):
        return None
    facts = (
        f"test episodes that scored {_listed(recorded)} scored {_listed(alone)} when replayed alone in a new process."
    )
    again = cache.replay(winner, episodes)
    if isinstance(again, PipelineError) or not _are_alike(alone, again):
        return (
            f"{facts} A second replay differed again, so the env does not follow its seed, and the score cannot be "
            "checked. Draw only from self.np_random, and keep no state in files or servers."
        )
    return (
        f"{facts} So they depend on other instances, on earlier episodes, or on something that has changed since. "
        "Set env.instances=per_process, or eval.order=sequential."
    )


def _are_alike(one: Sequence[float], other: Sequence[float]) -> bool:
    """Another processor may round differently."""
    return all(math.isclose(a, b, rel_tol=1e-4, abs_tol=1e-9) for a, b in zip(one, other, strict=True))


def _listed(scores: Sequence[float]) -> str:
    return ", ".join(map(number, scores))
