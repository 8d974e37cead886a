"""What children are asked to do. The imports are inside, so that the driver itself never loads torch."""

from __future__ import annotations

import importlib
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.exchange.imported import Imported, ImportRequest
    from pipeline.records import Job
    from pipeline.spec import JobSpec
    from pipeline.stages.evaluate import Evaluator
    from pipeline.stages.findings import Findings
    from pipeline.stages.scoreboard import Outcome, Request


def load(module: str) -> None:
    importlib.import_module(module)


def check(spec: JobSpec, kept: Path | None) -> Findings:
    from pipeline.stages.check import check_config

    return check_config(spec, kept)


def probe(spec: JobSpec, kept: Path | None) -> Findings:
    from pipeline.stages.probe import probe_env

    return probe_env(spec, kept)


def run(job: Job, cores: int) -> None:
    from pipeline.stages.job import run_job

    run_job(job, cores)


def import_zip(request: ImportRequest) -> Imported:
    from pipeline.exchange import from_sb3

    return from_sb3.import_zip(request)


def evaluate(request: Request) -> list[Outcome]:
    return _evaluator()(request)


@cache
def _evaluator() -> Evaluator:
    from pipeline.stages.evaluate import Evaluator

    return Evaluator()
