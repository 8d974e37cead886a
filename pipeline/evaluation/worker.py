"""The handler of a pool that plays episodes. The import is inside, so that the driver never loads torch."""

from functools import cache
from typing import Any

from pipeline.evaluation.score_cache import EpisodeResult, Request


def evaluate(request: Request) -> list[EpisodeResult]:
    return _evaluator()(request)


@cache
def _evaluator() -> Any:
    from pipeline.evaluation.evaluator import Evaluator

    return Evaluator()
