"""One sweep from start to end: plan, launch, watch, select."""

from collections.abc import Mapping
from pathlib import Path

from pipeline import store
from pipeline.config.command import Command
from pipeline.config.resolve import Resolved, Resolver
from pipeline.errors import PipelineError
from pipeline.processes import Child, Pool
from pipeline.records import Failure, Job, Selection, Sweep
from pipeline.selection.entries import job_entry
from pipeline.selection.select import select
from pipeline.selection.verdict import counted
from pipeline.spec import Task
from pipeline.sweep import folders, handlers, summary, warm_up
from pipeline.sweep.conclusion import conclude, sign_off
from pipeline.sweep.launch import launch
from pipeline.sweep.plan import Plan, make_plan
from pipeline.sweep.preflight import patience
from pipeline.sweep.session import Session
from pipeline.sweep.watch import Watch
from pipeline.usercode import UserCode

_POLL_SECONDS = 0.25


def check_sweep(command: Command, session: Session) -> None:
    plan = _plan(command, Resolver(command).resolve(), session)
    session.terminal.say(f"Nothing blocks a launch: {counted(len(plan.jobs), 'job')} would run.", "green")


def run_sweep(command: Command, session: Session) -> Sweep:
    resolved = Resolver(command).resolve()
    warm_up.before_checks(resolved.jobs, session)
    # Importing MLflow takes as long as the fork server needs to warm up, and the checks wait for that anyway.
    from pipeline.tracking.connection import connect
    from pipeline.tracking.mirror import Mirror

    terminal, plan = session.terminal, _plan(command, resolved, session)
    warm_up.before_launch(plan.jobs.values(), session)
    connection = connect(plan.sweep)
    with folders.claimed(folder := folders.choose(plan.sweep)):
        labels = _lay_out(plan, folder)
        record = folders.write_record(folder, command.words, plan.evaluations)
        titles = {job: f"{label} seed={job.spec.seed}" for job, label in labels.items()}
        at_once = min(plan.n_jobs, len(labels))
        terminal.say(f"Running {counted(len(labels), 'job')}, {at_once} at a time, in {store.shown(folder)}")
        with Mirror(connection, folder, record, labels, terminal.warn) as mirror:
            try:
                _run_jobs(plan, folder, titles, session)
                mirror.selection = selection = _select(plan, folder, titles, session)
            except (KeyboardInterrupt, SystemExit):
                terminal.say(f"Stopped. The checkpoints so far are in {store.shown(folder)}", "yellow")
                raise
    sign_off(plan.sweep, folder, selection, mirror.news, terminal)
    return Sweep(folder, tuple(labels), selection)


def _plan(command: Command, resolved: Resolved, session: Session) -> Plan:
    with session.terminal.busy(f"Checking {counted(len(resolved.jobs), 'job')}"):
        plan = make_plan(command, resolved, session.address)
    summary.show_plan(plan, session.terminal)
    return plan


def _lay_out(plan: Plan, folder: Path) -> dict[Job, str]:
    """Writes each job's folder. Returns the jobs, with their configs' labels."""
    labels = {}
    for name, label in plan.labels.items():
        job = Job.create(folder, plan.jobs[name])
        UserCode(job.spec.sources).keep(job.folder)
        labels[job] = label
    return labels


def _run_jobs(plan: Plan, folder: Path, titles: Mapping[Job, str], session: Session) -> None:
    """When this ends, by whatever means, no job is running and each has a result."""
    log = folder / "launcher.log"
    try:
        with Watch(titles, session.terminal) as watch, Child(session.address, launch, log) as launcher:
            places = [job.folder for job in titles]
            launcher.ask(plan.command, plan.choices, places, min(plan.n_jobs, len(places)), session.address)
            while not launcher.ready(_POLL_SECONDS):
                watch.update()
            watch.update()
            launcher.answer()
    except PipelineError as error:
        for job in titles:
            job.end_early("failed", f"the launcher failed: {error}", log=str(error.__cause__ or ""))
    except BaseException:
        for job in titles:
            job.end_early("interrupted")
        raise
    finally:
        if log.exists() and not log.stat().st_size:
            log.unlink()


def _select(plan: Plan, folder: Path, titles: Mapping[Job, str], session: Session) -> Selection:
    entries, failures, notes = [], list[Failure](), list(plan.warnings)
    for job, title in titles.items():
        notes += [f"{title}: {warning}" for warning in (job.result.warnings if job.result else ())]
        for settings in plan.evaluations[job.name]:
            entry, failed = job_entry(job, Task.of(job.spec.env, settings, job.spec.sources), folder)
            entries.append(entry)
            failures += [failure.model_copy(update={"label": title}) for failure in failed]
    with (
        Pool(session.address, handlers.evaluate, plan.n_jobs, patience(list(plan.jobs.values()))) as pool,
        session.terminal.counting(pool.map) as play,
    ):
        selection = select(entries, play, failures, notes)
    return conclude(selection, entries, folder, session.terminal)
