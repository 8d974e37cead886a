"""One sweep from start to end: plan, launch, watch, select. Jobs that have finished are left as they are."""

import errno
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from pipeline import store
from pipeline.config.command import Command
from pipeline.config.resolve import Resolved, Resolver
from pipeline.errors import PipelineError, RunError
from pipeline.processes import Child, Pool
from pipeline.records import Failure, Job, Selection, Sweep, SweepRecord
from pipeline.selection.entries import Config, job_entry
from pipeline.selection.labels import config_labels
from pipeline.selection.select import select
from pipeline.selection.verdict import counted
from pipeline.spec import Task
from pipeline.sweep import folders, handlers, layout, summary, warm_up
from pipeline.sweep.conclusion import conclude, sign_off
from pipeline.sweep.launch import launch
from pipeline.sweep.plan import Plan, make_plan
from pipeline.sweep.preflight import patience
from pipeline.sweep.session import Session
from pipeline.sweep.terminal import command_line
from pipeline.sweep.watch import Watch

_POLL_SECONDS = 0.25


def check_sweep(command: Command, session: Session) -> None:
    plan = checked_plan(command, Resolver(command).resolve(), session)
    session.terminal.say(f"Nothing blocks a launch: {counted(len(plan.jobs), 'job')} would run.", "green")


def run_sweep(command: Command, session: Session) -> Sweep:
    resolved = Resolver(command).resolve()
    warm_up.before_checks(resolved.jobs, session)
    # Importing MLflow takes as long as the fork server needs to warm up, and the checks wait for that anyway.
    import pipeline.tracking.mirror  # noqa: F401

    return conduct(checked_plan(command, resolved, session), session)


def checked_plan(command: Command, resolved: Resolved, session: Session, kept: Path | None = None) -> Plan:
    with session.terminal.busy(f"Checking {counted(len(resolved.jobs), 'job')}"):
        plan = make_plan(command, resolved, session.address, kept)
    summary.show_plan(plan, session.terminal)
    return plan


def conduct(plan: Plan, session: Session, remarks: Callable[[Sequence[Job]], Iterable[str]] = lambda _: ()) -> Sweep:
    from pipeline.tracking.connection import connect
    from pipeline.tracking.mirror import Mirror

    terminal, connection = session.terminal, connect(plan.sweep)
    with folders.claimed(folder := folders.choose(plan.sweep)):
        way_on = command_line(["resume", store.shown(folder)])
        try:
            record = layout.lay_out(plan, folder, terminal.warn, lambda sweep_id: connection.is_copy(sweep_id, folder))
            jobs = [Job(folder / "jobs" / name) for name in record.jobs]
            by_config = config_labels(Config.of(job.spec) for job in jobs)
            labels = {job: by_config[job.spec.config_key] for job in jobs}
            titles = {job: f"{label} seed={job.spec.seed}" for job, label in labels.items()}
            with Mirror(connection, folder, record, labels, terminal.warn) as mirror:
                _run_jobs(plan, folder, titles, session)
                mirror.selection = selection = _select(record, folder, titles, plan.n_jobs, session)
        except (KeyboardInterrupt, SystemExit):
            terminal.say(f"Stopped. To go on: {way_on}", "yellow")
            raise
        except OSError as error:
            fix = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Put that right"
            raise RunError(f"{error}. What was saved before is intact. {fix}, then: {way_on}") from error
    if not mirror.is_complete:
        terminal.warn(f"MLflow lacks part of this sweep. To bring it up to date: {way_on}")
    sign_off(plan.sweep, folder, selection, [*mirror.news, *remarks(jobs)], terminal)
    return Sweep(folder, tuple(jobs), selection)


def _run_jobs(plan: Plan, folder: Path, everyone: Mapping[Job, str], session: Session) -> None:
    """When this ends, by whatever means, no job is running and each has a result."""
    titles = {job: title for job, title in everyone.items() if not job.has_finished}
    if done := len(everyone) - len(titles):
        session.terminal.say(f"{counted(done, 'job')} of {store.shown(folder)} had finished already.")
    if not titles:
        return
    at_once, log = min(plan.n_jobs, len(titles)), folder / "launcher.log"
    try:
        warm_up.before_launch([job.spec for job in titles], session)
        session.terminal.say(f"Running {counted(len(titles), 'job')}, {at_once} at a time, in {store.shown(folder)}")
        with Watch(titles, session.terminal) as watch, Child(session.address, launch, log) as launcher:
            launcher.ask(plan.command, plan.choices, [job.folder for job in titles], at_once, session.address)
            while not launcher.ready(_POLL_SECONDS):
                watch.update()
            watch.update()
            launcher.answer()
    except PipelineError as error:
        layout.await_release(titles)
        for job in titles:
            job.end_early("failed", f"the launch failed: {error}", log=str(error.__cause__ or ""))
    except BaseException:
        layout.await_release(titles)  # they save first
        for job in titles:
            job.end_early("interrupted")
        raise
    finally:
        if log.exists() and not log.stat().st_size:
            log.unlink()


def _select(record: SweepRecord, folder: Path, titles: Mapping[Job, str], workers: int, session: Session) -> Selection:
    entries, failures, notes = [], list[Failure](), list(record.warnings)
    for job, title in titles.items():
        notes += [f"{title}: {warning}" for warning in (job.result.warnings if job.result else ())]
        for settings in record.jobs[job.name]:
            entry, failed = job_entry(job, Task.of(job.spec.env, settings, job.spec.sources), folder)
            entries.append(entry)
            failures += [failure.model_copy(update={"label": title}) for failure in failed]
    with (
        Pool(session.address, handlers.evaluate, workers, patience([job.spec for job in titles])) as pool,
        session.terminal.counting(pool.map) as play,
    ):
        selection = select(entries, play, failures, notes)
    return conclude(selection, entries, folder, session.terminal)
