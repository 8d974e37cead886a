"""One sweep from start to end: plan, launch, watch, select."""

import json
import secrets
import shlex
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from pipeline import store
from pipeline.config.command import Command
from pipeline.config.resolve import Resolver
from pipeline.errors import InputError, PipelineError
from pipeline.processes import Child, Pool
from pipeline.records import Job, Selection, Sweep, SweepRecord
from pipeline.selection.entries import job_entry
from pipeline.selection.select import save_selection, select
from pipeline.selection.verdict import counted
from pipeline.spec import SweepSpec
from pipeline.sweep import handlers, summary
from pipeline.sweep.launch import launch
from pipeline.sweep.plan import Plan, make_plan, taken
from pipeline.sweep.session import Session
from pipeline.sweep.terminal import command_line, python
from pipeline.sweep.watch import Watch
from pipeline.usercode import UserCode

_POLL_SECONDS = 0.25


def check_sweep(command: Command, session: Session) -> None:
    plan = make_plan(command, Resolver(command).resolve(), session.address)
    summary.show_plan(plan, session.terminal)
    session.terminal.say(f"No problems found. {counted(len(plan.jobs), 'job')} would run.", "green")


def run_sweep(command: Command, session: Session) -> Sweep:
    resolved = Resolver(command).resolve()
    # Importing MLflow takes as long as the fork server needs to warm up, and the checks wait for that anyway.
    from pipeline.tracking.connection import connect
    from pipeline.tracking.mirror import Mirror

    terminal = session.terminal
    plan = make_plan(command, resolved, session.address)
    summary.show_plan(plan, terminal)
    connection = connect(plan.sweep)
    with _claimed_folder(plan.sweep) as folder:
        record, labels = _lay_out(plan, folder)
        at_once = min(plan.n_jobs, len(labels))
        terminal.say(f"Running {counted(len(labels), 'job')}, {at_once} at a time, in {store.shown(folder)}")
        with Mirror(connection, folder, record, labels, terminal.warn) as mirror:
            _run_jobs(plan, folder, labels, session)
            mirror.selection = selection = _select(record, folder, plan.n_jobs, session)
            summary.show_selection(selection, folder, terminal)
    summary.show_next(_next_commands(plan.sweep, folder, selection), terminal)
    return Sweep(folder, tuple(labels), selection)


@contextmanager
def _claimed_folder(sweep: SweepSpec) -> Iterator[Path]:
    folder = sweep.root / (sweep.name or f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}")
    folder.mkdir(parents=True, exist_ok=True)
    with store.claim(folder) as is_ours:
        if not is_ours or SweepRecord.find(folder):
            raise InputError(taken(folder))
        yield folder


def _lay_out(plan: Plan, folder: Path) -> tuple[SweepRecord, dict[Job, str]]:
    """Writes down the sweep and its jobs. Returns the record, and each job with its config's label."""
    labels = {}
    for name, label in plan.labels.items():
        job = Job.create(folder, plan.jobs[name])
        UserCode(job.spec.sources).keep(job.folder)
        labels[job] = label
    started = datetime.now().astimezone().isoformat(timespec="seconds")
    record = SweepRecord(
        id=uuid.uuid4().hex, command=plan.command.words, started=started, jobs=plan.evaluations
    )
    record.write(folder)
    return record, labels


def _run_jobs(plan: Plan, folder: Path, labels: Mapping[Job, str], session: Session) -> None:
    """When this ends, by whatever means, no job is running and each has a result."""
    titles = {job: f"{label} seed={job.spec.seed}" for job, label in labels.items()}
    log = folder / "launcher.log"
    try:
        with Watch(titles, session.terminal) as watch, Child(session.address, launch, log) as launcher:
            folders = [job.folder for job in labels]
            launcher.ask(plan.command, plan.choices, folders, min(plan.n_jobs, len(folders)), session.address)
            while not launcher.ready(_POLL_SECONDS):
                watch.update()
            watch.update()
            launcher.answer()
    except PipelineError as error:
        for job in labels:
            job.end_early("failed", f"the launcher failed: {error}", log=str(error.__cause__ or ""))
    except BaseException:
        for job in labels:
            job.end_early("interrupted")
        session.terminal.say(f"Stopped. The checkpoints so far are in {store.shown(folder)}", "yellow")
        raise
    finally:
        if log.exists() and not log.stat().st_size:
            log.unlink()


def _select(record: SweepRecord, folder: Path, workers: int, session: Session) -> Selection:
    entries, failures = [], []
    for name, evaluations in record.jobs.items():
        job = Job(folder / "jobs" / name)
        for settings in evaluations:
            entry, failed = job_entry(job, job.spec.model_copy(update={"eval": settings}).task, folder)
            entries.append(entry)
            failures += failed
    with Pool(session.address, handlers.evaluate, workers) as pool:
        selection = select(entries, pool.map, failures)
    save_selection(selection, entries, folder)
    return selection


def _next_commands(sweep: SweepSpec, folder: Path, selection: Selection) -> Iterator[tuple[str, str]]:
    where = [f"output_dir={sweep.output_dir}"] if sweep.output_dir != SweepSpec().output_dir else []
    yield command_line(["ui", *where]), "compare the runs in MLflow"
    for task in selection.tasks[:1]:
        agent = store.shown(folder / task.best.agent)
        program = f"import pipeline; agent = pipeline.load_agent({json.dumps(agent, ensure_ascii=False)})"
        yield shlex.join([python(), "-ic", program]), "load the winner"
