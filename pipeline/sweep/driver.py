"""Plans, launches, watches and concludes one sweep. Jobs that have finished are left as they are."""

import errno
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pipeline.checks.preflight import describe_class, request_timeout
from pipeline.config.command import Command
from pipeline.config.resolve import Resolved, Resolver
from pipeline.console import summary
from pipeline.console.terminal import Terminal, command_line
from pipeline.errors import RunError
from pipeline.evaluation.score_cache import Evaluate
from pipeline.launch import warm_up
from pipeline.launch.callbacks import around_sweep, check_callbacks
from pipeline.launch.hydra_launcher import check_launcher
from pipeline.launch.runner import JobRunner
from pipeline.launch.session import Session
from pipeline.records import Job, Selection, SweepRecord
from pipeline.selection.entries import RunEntry
from pipeline.selection.select import select
from pipeline.selection.wording.numbers import counted
from pipeline.selection.wording.suite import overall
from pipeline.storage import store
from pipeline.sweep import folders, layout
from pipeline.sweep.conclusion import conclude
from pipeline.sweep.next_steps import show_next_steps
from pipeline.sweep.planning import auto_plan
from pipeline.sweep.planning.plan import Plan, make_plan
from pipeline.sweep.planning.search_plan import with_search
from pipeline.sweep.repair import repair
from pipeline.sweep.results import Sweep
from pipeline.sweep.schedulers.auto import AutoScheduler
from pipeline.sweep.schedulers.grid import GridScheduler, Round
from pipeline.sweep.schedulers.seeds import SeedScheduler
from pipeline.tracking.event_files import EventFiles, require_tensorboard

if TYPE_CHECKING:
    from pipeline.tracking.mirror import MlflowMirror
    from pipeline.tracking.stores.connection import Connection


def check_sweep(command: Command, session: Session) -> None:
    plan = checked_plan(command, _resolved(command, session), session)
    work = "algo=auto" if plan.auto else "the search" if plan.search else counted(len(plan.jobs), "job")
    session.terminal.say(f"Nothing blocks a launch: {work} would run.", "green")


def run_sweep(command: Command, session: Session) -> Sweep:
    resolved = _resolved(command, session)
    warm_up.before_checks(resolved.jobs, session)
    if resolved.sweep.name and not resolved.problems and ((folder := folders.choose(resolved.sweep)) / "jobs").is_dir():
        with folders.claimed(folder):
            repair(folder, session.terminal.warn)
    # Importing MLflow takes as long as the fork server needs to warm up, and the checks wait for that anyway.
    import pipeline.tracking.mirror  # noqa: F401

    compiling = warm_up.start_compiling([] if resolved.problems else resolved.jobs, session)
    plan = checked_plan(command, resolved, session)
    warm_up.stop_compiling(compiling, but_for=plan.specs)
    return run_plan(plan, session)


def _resolved(command: Command, session: Session) -> Resolved:
    return auto_plan.with_stand_in(Resolver(command, partial(describe_class, session.address)).resolve())


def checked_plan(command: Command, resolved: Resolved, session: Session, kept: Path | None = None) -> Plan:
    auto_plan.refuse_to_share(resolved)
    session.export(resolved.launcher.variables if resolved.launcher else {})
    with session.terminal.busy(f"Checking {counted(len(resolved.jobs), 'job')}"):
        plan = make_plan(command, resolved, session.address, kept)
        if plan.games and resolved.as_games:
            resolved = resolved.as_games(plan.games)
            plan = make_plan(command, resolved, session.address, kept)
        plan = auto_plan.with_trials(with_search(plan, resolved, session.address), resolved, session.address)
        check_callbacks(plan.launcher, session.address)
        check_launcher(plan.launcher, session.address)
        require_tensorboard(plan.sweep)
    summary.show_plan(plan, session.terminal)
    return plan


def run_plan(
    plan: Plan,
    session: Session,
    remarks: Callable[[Sequence[Job]], Iterable[str]] = lambda _: (),
    once_written: Callable[[], None] = lambda: None,
) -> Sweep:
    """The caller holds the folder's lock already if the plan is a resumed one."""
    from pipeline.tracking.stores.connection import connect

    terminal, folder = session.terminal, folders.choose(plan.sweep)
    session.export(plan.launcher.variables)
    with (
        connect(plan.sweep, terminal.warn, SweepRecord.find(folder)) as connection,
        _saying_how_to_continue(folder, terminal),
    ):

        def write(place: Path) -> tuple[SweepRecord, JobRunner]:
            runner = JobRunner(plan.launcher, plan.capacity, folder, session)
            return layout.write_sweep(plan, place, runner.slurm.waiting, terminal.warn, connection), runner

        with nullcontext(write(folder)) if plan.is_resumed else folders.filled(folder, write) as (record, runner):
            once_written()
            sweep, messages = _run(plan, record, folder, runner, connection, session)
    show_next_steps(folder, sweep.selection, [*messages, *remarks(sweep.jobs)], session)
    return sweep


@contextmanager
def _saying_how_to_continue(folder: Path, terminal: Terminal) -> Iterator[None]:
    def how() -> str:
        return _resume_command(folder) if SweepRecord.file(folder).exists() else "run the command again."

    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        terminal.say(f"Stopped. To continue: {how()}", "yellow")
        raise
    except RunError as error:
        raise RunError(f"{error} To continue: {how()}") from error
    except OSError as error:
        fix = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Put that right"
        raise RunError(f"{error}. What was saved before is intact. {fix}, then: {how()}") from error


def _resume_command(folder: Path) -> str:
    return command_line(["resume", store.shown(folder)])


def _run(
    plan: Plan, record: SweepRecord, folder: Path, runner: JobRunner, connection: "Connection", session: Session
) -> tuple[Sweep, list[str]]:
    """Trains, selects and registers. Returns the sweep, and what the registry made of its winners."""
    from pipeline.sweep.promotion import promote
    from pipeline.tracking.mirror import MlflowMirror

    warn, playing = session.terminal.warn, partial(_evaluating, plan, runner)
    settings = plan.sweep.replace(compare=record.compare, tracking=plan.sweep.tracking.after(record.tracking))
    first, is_grid = plan.specs[0], "-m" in record.command or len(record.jobs) > 1
    with around_sweep(plan.launcher, first, folder, is_grid, session.address, warn):
        with (
            MlflowMirror(connection, folder, record, warn) as mirror,
            EventFiles(folder, bool(record.tracking.tensorboard), warn) as events,
        ):
            scheduler = _scheduler(plan, record, folder, runner, session)
            entries, failures, notes = scheduler.entries(last := _train(scheduler, runner, mirror, events))
            earlier = found.tasks if (found := Selection.find_intact(folder)) else ()
            with playing(entries) as evaluate:
                selection = select(entries, evaluate, failures, notes, settings, earlier, not plan.is_resumed)
            mirror.selection = selection = conclude(scheduler.conclude(selection), entries, folder, session.terminal)
            mirror.overall = overall(selection)
        selection, messages = promote(selection, entries, folder, settings, connection, mirror, playing)
    if not mirror.is_complete:
        warn(f"MLflow lacks part of this sweep. To bring it up to date: {_resume_command(folder)}")
    return Sweep(folder, tuple(last.labels), selection), messages


def _scheduler(plan: Plan, record: SweepRecord, folder: Path, runner: JobRunner, session: Session) -> GridScheduler:
    if plan.auto:
        return AutoScheduler(plan, record, folder, session, runner.slurm)
    if record.compare.max_seeds:
        return SeedScheduler(record, folder, session.terminal, plan, partial(_evaluating, plan, runner))
    if plan.search is None:
        return GridScheduler(record, folder, session.terminal, plan)
    from pipeline.sweep.schedulers.search import SearchScheduler  # Optuna is an extra

    return SearchScheduler(plan, record, folder, session, runner.slurm)


def _train(scheduler: GridScheduler, runner: JobRunner, mirror: "MlflowMirror", events: EventFiles) -> Round:
    """Returns the last round, which has the jobs to select among."""
    for jobs in scheduler.rounds():
        mirror.follow(jobs.labels)
        events.follow(jobs.labels)
        try:
            failure = runner.run(scheduler.display(jobs))
        except (KeyboardInterrupt, SystemExit):
            scheduler.on_stop()
            raise
        stopped = [jobs.title(job) for job in jobs.due if job.result and job.result.status == "interrupted"]
        if jobs.are_trials and (failure or stopped):
            raise RunError(failure or f"{stopped[0]} was stopped from outside.")
    return jobs


def _evaluating(plan: Plan, runner: JobRunner, entries: Sequence[RunEntry]) -> AbstractContextManager[Evaluate]:
    return runner.evaluating([entry.task for entry in entries], request_timeout(plan.specs))
