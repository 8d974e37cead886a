"""Writes a plan into its sweep's folder, beside whatever jobs are there already."""

import time
from collections.abc import Iterable
from pathlib import Path

from pipeline import store
from pipeline.processes.server import GRACE_SECONDS
from pipeline.records import Job, SweepRecord
from pipeline.spec import EvalSpec
from pipeline.sweep import folders
from pipeline.sweep.plan import Plan
from pipeline.usercode import UserCode


def lay_out(plan: Plan, folder: Path) -> SweepRecord:
    """The record comes last, so that every job that it lists has its folder."""
    earlier = SweepRecord.find(folder)
    evaluations = _evaluations(plan, folder, earlier)
    jobs = [Job(folder / "jobs" / name) for name in evaluations]
    await_release(jobs)  # those of a driver that was just killed may still be saving
    store.remove_drafts(folder)
    for job in jobs:
        if not job.has_finished:
            if job.name in plan.jobs:
                _write_job(job, plan)
            job.reopen()
    fresh = folders.new_record(plan.sweep, plan.words).model_copy(
        update={"jobs": evaluations, "buffer_bytes": plan.buffer_bytes, "warnings": plan.warnings}
    )
    if earlier:
        commands = dict.fromkeys([*earlier.earlier_commands, earlier.command])
        fresh = fresh.model_copy(
            update={
                "id": earlier.id,
                "started": earlier.started,
                "earlier_commands": tuple(words for words in commands if words != fresh.command),
                "buffer_bytes": max(earlier.buffer_bytes, plan.buffer_bytes),
                "warnings": tuple(dict.fromkeys([*earlier.warnings, *plan.warnings])),
            }
        )
    fresh.write(folder)
    return fresh


def await_release(jobs: Iterable[Job]) -> None:
    deadline = time.monotonic() + 2 * GRACE_SECONDS
    for job in jobs:
        while store.is_claimed(job.folder) and time.monotonic() < deadline:
            time.sleep(0.05)


def _evaluations(plan: Plan, folder: Path, earlier: SweepRecord | None) -> dict[str, tuple[EvalSpec, ...]]:
    """The latest `eval.*` holds for all the jobs on an env, so that they are ranked together."""
    by_env = {spec.env.id: plan.evaluations[name] for name, spec in plan.jobs.items()}
    before = earlier.jobs.items() if earlier else ()
    return {name: by_env.get(Job(folder / "jobs" / name).spec.env.id, own) for name, own in before} | plan.evaluations


def _write_job(job: Job, plan: Plan) -> None:
    spec = plan.jobs[job.name]
    UserCode(spec.sources, kept=plan.kept or job.folder).keep(job.folder)
    if spec.start and not job.start.exists():
        store.copy_folder(Path(spec.start.path), job.start)
    job.write_config(spec)
