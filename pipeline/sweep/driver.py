"""One sweep from start to end: plan, launch, watch, select. Jobs that have finished are left as they are."""

import errno
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline import store
from pipeline.checks.preflight import patience
from pipeline.config.command import Command
from pipeline.config.resolve import Resolved, Resolver
from pipeline.console import summary
from pipeline.console.progress import ProgressDisplay
from pipeline.console.terminal import command_line
from pipeline.errors import RunError
from pipeline.launch import warm_up
from pipeline.launch.runner import JobRunner
from pipeline.launch.session import Session
from pipeline.processes import Pool
from pipeline.records import Failure, Job, Sweep, SweepRecord
from pipeline.selection.entries import RunEntry, job_entry
from pipeline.selection.labels import job_labels
from pipeline.selection.select import select
from pipeline.selection.verdict import counted
from pipeline.spec import Task
from pipeline.sweep import folders, handlers, layout
from pipeline.sweep.conclusion import conclude, show_next_steps
from pipeline.sweep.plan import Plan, make_plan
from pipeline.sweep.repair import repair
from pipeline.sweep.search_plan import with_search

if TYPE_CHECKING:
    from pipeline.tracking.mirror import MlflowMirror


def check_sweep(command: Command, session: Session) -> None:
    plan = checked_plan(command, Resolver(command).resolve(), session)
    work = "the search" if plan.search else counted(len(plan.jobs), "job")
    session.terminal.say(f"Nothing blocks a launch: {work} would run.", "green")


def run_sweep(command: Command, session: Session) -> Sweep:
    resolved = Resolver(command).resolve()
    warm_up.before_checks(resolved.jobs, session)
    if resolved.sweep.name and not resolved.problems:
        repair(folders.choose(resolved.sweep), session.terminal.warn)
    # Importing MLflow takes as long as the fork server needs to warm up, and the checks wait for that anyway.
    import pipeline.tracking.mirror  # noqa: F401

    return run_plan(checked_plan(command, resolved, session), session)


def checked_plan(command: Command, resolved: Resolved, session: Session, kept: Path | None = None) -> Plan:
    with session.terminal.busy(f"Checking {counted(len(resolved.jobs), 'job')}"):
        plan = with_search(make_plan(command, resolved, session.address, kept), resolved, session.address)
    summary.show_plan(plan, session.terminal)
    return plan


def run_plan(plan: Plan, session: Session, remarks: Callable[[Sequence[Job]], Iterable[str]] = lambda _: ()) -> Sweep:
    from pipeline.tracking.connection import connect
    from pipeline.tracking.mirror import MlflowMirror

    terminal, folder = session.terminal, folders.choose(plan.sweep)
    with connect(plan.sweep, terminal.warn, SweepRecord.find(folder)) as connection, folders.claimed(folder):
        way_on = command_line(["resume", store.shown(folder)])
        try:
            runner = JobRunner(plan, folder, session)
            record = layout.lay_out(plan, folder, runner.slurm.waiting, terminal.warn, connection)
            with MlflowMirror(connection, folder, record, terminal.warn) as mirror:
                sweep = _train_and_select(plan, folder, record, runner, mirror, session)
                mirror.selection = sweep.selection
        except (KeyboardInterrupt, SystemExit):
            terminal.say(f"Stopped. To go on: {way_on}", "yellow")
            raise
        except RunError as error:
            raise RunError(f"{error} To go on: {way_on}") from error
        except OSError as error:
            fix = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Put that right"
            raise RunError(f"{error}. What was saved before is intact. {fix}, then: {way_on}") from error
    if not mirror.is_complete:
        terminal.warn(f"MLflow lacks part of this sweep. To bring it up to date: {way_on}")
    show_next_steps(plan.sweep, folder, sweep.selection, [*mirror.news, *remarks(sweep.jobs)], terminal)
    return sweep


def _train_and_select(
    plan: Plan, folder: Path, record: SweepRecord, runner: JobRunner, mirror: "MlflowMirror", session: Session
) -> Sweep:
    search, terminal = None, session.terminal
    if plan.search:
        from pipeline.sweep.search_scheduler import Search

        search = Search(plan, folder, session, runner, mirror)
        record = search.run(record)
    jobs, named = [Job(folder / "jobs" / name) for name in record.jobs], search.labels if search else {}
    labels = job_labels({job: job.spec for job in jobs}, named)
    titles = {job: f"{label} seed={job.spec.seed}" for job, label in labels.items()}
    mirror.follow(labels)
    unfinished = {job: title for job, title in titles.items() if not job.has_finished}
    if done := len(jobs) - len(unfinished):
        terminal.say(f"{counted(done, 'job')} of {store.shown(folder)} had finished already.")
    runner.run(ProgressDisplay(unfinished, terminal))

    entries, failures, notes = _entries(record, folder, titles, named)
    notes += search.warnings.values() if search else ()
    with (
        Pool(session.address, handlers.evaluate, plan.at_once(), patience([job.spec for job in jobs])) as pool,
        terminal.counting(pool.map) as play,
    ):
        selection = select(entries, play, failures, notes)
    selection = search.conclude(selection) if search else selection
    return Sweep(folder, tuple(jobs), conclude(selection, entries, folder, terminal))


def _entries(
    record: SweepRecord, folder: Path, titles: Mapping[Job, str], labels: Mapping[str, str]
) -> tuple[list[RunEntry], list[Failure], list[str]]:
    """With the jobs that failed, and everything that was warned of."""
    entries, failures, notes = [], list[Failure](), list(record.warnings)
    for job, title in titles.items():
        notes += [f"{title}: {warning}" for warning in (job.result.warnings if job.result else ())]
        for settings in record.jobs[job.name]:
            entry, failed = job_entry(job, Task.of(job.spec.env, settings, job.spec.sources), folder, labels)
            entries.append(entry)
            failures += [failure.model_copy(update={"label": title}) for failure in failed]
    return entries, failures, notes
