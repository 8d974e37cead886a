"""What children are asked to do. The imports are inside, so that the driver itself never loads torch."""

from __future__ import annotations

import importlib
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.checks.result import CheckResult
    from pipeline.evaluation.evaluator import Evaluator
    from pipeline.evaluation.score_cache import EpisodeResult, Request
    from pipeline.exchange.imported import Imported, ImportRequest
    from pipeline.records import Job
    from pipeline.spec import JobSpec


def load(module: str) -> None:
    importlib.import_module(module)


def check(spec: JobSpec, kept: Path | None) -> CheckResult:
    from pipeline.checks.model import check_config

    return check_config(spec, kept)


def probe(spec: JobSpec, kept: Path | None) -> CheckResult:
    from pipeline.checks.probe import probe_env

    return probe_env(spec, kept)


def run(job: Job, cores: int) -> None:
    from pipeline.training.job import run_job

    run_job(job, cores)


def import_zip(request: ImportRequest) -> Imported:
    from pipeline.exchange import from_sb3

    return from_sb3.import_zip(request)


def evaluate(request: Request) -> list[EpisodeResult]:
    return _evaluator()(request)


@cache
def _evaluator() -> Evaluator:
    from pipeline.evaluation.evaluator import Evaluator

    return Evaluator()
