"""`status` shows the state of one sweep and of each of its jobs, whether or not it is running."""

import json
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipeline.console.overviews import show_status
from pipeline.console.terminal import Terminal
from pipeline.records import Job, TaskSelection
from pipeline.storage import locks, store
from pipeline.sweep.overview import overview
from pipeline.sweep.results import Sweep


def run(arguments: Namespace) -> int:
    facts = status_of(store.sweep_path(arguments.sweep))
    if arguments.json:
        print(json.dumps(facts, indent=1))
    else:
        show_status(facts, Terminal())
    return 0


def status_of(folder: Path) -> dict[str, Any]:
    sweep, facts = Sweep.load(folder), overview(folder)
    trials = (Job(path) for path in sorted(folder.glob("trials/[!.]*")))
    labels = sweep.labels | {job: f"trial {job.spec.label or ''}".strip() for job in trials if job.config_file.exists()}
    tasks = sweep.selection.tasks if facts["best"] else ()  # otherwise the selection is out of date
    jobs = [
        {"name": job.name, "config": label, **_job(job, facts["state"] == "running"), **_tests(job, tasks)}
        for job, label in labels.items()
    ]
    return facts | {"verdicts": [task.verdict for task in tasks], "each_job": jobs}


def _tests(job: Job, tasks: Sequence[TaskSelection]) -> dict[str, Any]:
    """Returns a job's test scores as fields of its status. `test_mean` is None unless it has just one task."""
    by_task = {t.name: c.scores[c.jobs.index(job.name)] for t in tasks for c in t.configs if job.name in c.jobs}
    return {"test_mean": next(iter(by_task.values())) if len(by_task) == 1 else None, "test_means": by_task}


def _job(job: Job, is_sweep_running: bool) -> dict[str, Any]:
    result, progress, curve = job.result, job.progress, job.validation_curve
    is_live = result is None and (bool(is_sweep_running and progress) or locks.is_claimed(job.folder))
    if result:
        state = str(result.status)
    elif is_live:
        state = "stalled" if job.stall else progress.phase if progress else "starting"
    else:
        state = "waiting" if is_sweep_running else "interrupted"
    return {
        "seed": job.spec.seed,
        "state": state,
        "step": result.timesteps if result else progress.step if progress else curve[-1][0] if curve else 0,
        "total_timesteps": job.spec.train.total_timesteps,
        "steps_per_second": progress.rate if progress and is_live else None,
        "latest_validation_mean": curve[-1][1] if curve else None,
        "error": result.error if result else job.stall if is_live else None,
    }
