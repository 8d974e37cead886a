"""`resume` finishes a stored sweep in place."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pipeline import store
from pipeline.config.command import Command
from pipeline.config.overrides import is_for_hydra
from pipeline.config.scenarios import refreshed
from pipeline.config.stored import launcher_over, resolve_over
from pipeline.data import DataHasher
from pipeline.errors import InputError, Warn, raise_if_any, suggest
from pipeline.launch.session import Session
from pipeline.records import Job, Sweep, SweepRecord
from pipeline.search.record import SearchRecord
from pipeline.spec import CompareSpec, EvalSpec, JobSpec, SweepSpec
from pipeline.sweep import driver
from pipeline.sweep.data_changes import changed_data
from pipeline.sweep.plan import Plan
from pipeline.sweep.repair import repair
from pipeline.tracking.location import sqlite_uri
from pipeline.usercode.extras import require

_Evaluations = dict[str, tuple[EvalSpec, ...]]
_RESUME_KEYS = (
    "n_jobs",
    "tracking.uri",
    "tracking.experiment",
    "train.timeout",
    "env.outputs",
    "compare.max_seeds",
    "compare.margin",
)


def resume_sweep(folder: Path, words: Sequence[str], session: Session) -> Sweep:
    """Nothing is resolved or checked again: each job's folder has its config and its code."""
    repair(folder := folder.expanduser().resolve(), session.terminal.warn)
    record = stored_record(folder)
    keys = [word.lstrip("+").partition("=")[0] for word in words if not is_for_hydra(word)]
    if others := [key for key in keys if key not in _RESUME_KEYS]:
        fix = f"To add jobs, run a command with name={folder.name}."
        raise InputError.of(others[0], f"resume takes only {', '.join(_RESUME_KEYS)} and hydra.*. {fix}")
    launcher = launcher_over(record, words)
    evaluations = {name: own for name, own in record.jobs.items() if Job(folder / "jobs" / name).config_file.exists()}
    if not evaluations:
        raise InputError(f"{store.shown(folder)} has no jobs left. Run its command again.")
    stored = [Job(folder / "jobs" / name).spec for name in evaluations]
    resolved = resolve_over(stored, Command(tuple(word for word in words if not is_for_hydra(word))))
    raise_if_any([*resolved.problems, *launcher.problems()])
    beside = {} if record.tracking.uri else {"uri": sqlite_uri(folder.parent / "mlflow.db")}
    tracking = record.tracking.replace(**beside | resolved.sweep.tracking.plain(exclude_none=True))
    n_jobs = resolved.sweep.n_jobs or record.n_jobs
    sweep = SweepSpec(output_dir=store.shown(folder.parent), name=folder.name, n_jobs=n_jobs, tracking=tracking)
    sweep = sweep.replace(compare=resolved.sweep.compare)
    specs = [
        old.with_timeout(new.train.timeout).replace(
            variables=old.variables | launcher.stored_variables, env=old.env.replace(outputs=new.env.outputs)
        )
        for old, new in zip(stored, resolved.jobs, strict=True)
    ]
    jobs = dict(zip(evaluations, specs, strict=True))
    evaluations = _under_todays_data(jobs, evaluations, folder, session.terminal.warn)
    plan = Plan(record.command, launcher, sweep, jobs, evaluations, record.buffer_bytes, record.warnings)
    if search := SearchRecord.find(folder):
        require("optuna", "a search")
        if sweep.compare != CompareSpec():
            raise InputError.of("compare", "a search has a verdict of its own. Remove it.")
        space = search.space.replace(start=search.space.start.with_timeout(specs[0].train.timeout))
        plan = replace(plan, search=search.replace(space=space))
    return driver.run_plan(replace(plan, is_resumed=True), session)


def _under_todays_data(jobs: dict[str, JobSpec], evaluations: _Evaluations, folder: Path, warn: Warn) -> _Evaluations:
    """Says what has changed. A job cannot continue on other data than it began with."""
    hasher, unfinished = (
        DataHasher(),
        [spec for name, spec in jobs.items() if not Job(folder / "jobs" / name).has_finished],
    )
    if names := ", ".join(changed_data(unfinished, hasher)[0]):
        fix = "Restore it, or run the command again to train on the new data. If the env writes it, set env.outputs."
        raise InputError(f"{names} has changed or gone (looking from {Path.cwd()}), so the jobs cannot continue. {fix}")
    training, evaluation = changed_data(list(jobs.values()), hasher)
    current = {name: [refreshed(settings) for settings in own] for name, own in evaluations.items()}
    evaluation += sorted({file for own in current.values() for _, files in own for file in files})
    for name in training:
        warn(f"{name} has changed or gone since the jobs trained on it. To train on it anew, run the command again.")
    for name in evaluation:
        warn(f"{name} has changed or gone since the launch. If it is there, every agent is scored on it again.")
    return {name: tuple(settings for settings, _ in own) for name, own in current.items()}


def stored_record(folder: Path) -> SweepRecord:
    record = SweepRecord.find(folder)
    if record and record.jobs:
        return record
    if record:
        raise InputError(f"{store.shown(folder)} trained nothing. Run its evaluate command again instead.")
    if (folder / ".lock").exists():
        raise InputError(f"{store.shown(folder)} was stopped before it had begun. Run its command again.")
    near = suggest(folder.name, (path.parent.name for path in folder.parent.glob("*/sweep.json")), otherwise="")
    raise InputError(f"{store.shown(folder)} is not a sweep's folder. {near or 'Name one, such as outputs/NAME.'}")
