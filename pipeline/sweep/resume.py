"""`resume` finishes a stored sweep in place. `rerun` repeats stored jobs as a new one."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline import store
from pipeline.agent.locate import is_uri
from pipeline.checks.result import ASYNCHRONOUS
from pipeline.config.command import Command
from pipeline.config.overrides import is_for_hydra
from pipeline.config.resolve import sweep_settings
from pipeline.config.stored import launcher_over, resolve_over
from pipeline.errors import InputError, PipelineError, suggest
from pipeline.launch.session import Session
from pipeline.records import Job, JobResult, Sweep, SweepRecord, read_config
from pipeline.search.record import SearchRecord
from pipeline.spec import JobSpec, SweepSpec
from pipeline.sweep import driver, folders
from pipeline.sweep.plan import Plan
from pipeline.sweep.repair import repair
from pipeline.tracking.location import sqlite_uri
from pipeline.usercode import UserCode
from pipeline.usercode.extras import require

_RESUME_KEYS = ("n_jobs", "tracking.uri", "tracking.experiment", "train.timeout")


def resume(folder: Path, words: Sequence[str], session: Session) -> Sweep:
    """Nothing is resolved or checked again: each job's folder has its config and its code."""
    repair(folder := folder.expanduser().resolve(), session.terminal.warn)
    record = _record(folder)
    keys = [word.lstrip("+").partition("=")[0] for word in words if not is_for_hydra(word)]
    if others := [key for key in keys if key not in _RESUME_KEYS]:
        raise InputError(
            f"{others[0]}: resume takes only {', '.join(_RESUME_KEYS)} and hydra.*. To add jobs, run a command "
            f"with name={folder.name}."
        )
    launcher = launcher_over(record, words)
    evaluations = {name: own for name, own in record.jobs.items() if Job(folder / "jobs" / name).config_file.exists()}
    if not evaluations:
        raise InputError(f"{store.shown(folder)} has no jobs left. Run its command again.")
    stored = [Job(folder / "jobs" / name).spec for name in evaluations]
    resolved = resolve_over(stored, Command(tuple(word for word in words if not is_for_hydra(word))))
    if problems := [*resolved.problems, *launcher.problems()]:
        raise InputError(*problems)
    beside = {} if record.tracking.uri else {"uri": sqlite_uri(folder.parent / "mlflow.db")}
    tracking = record.tracking.model_copy(update=beside | resolved.sweep.tracking.plain(exclude_none=True))
    sweep = SweepSpec(
        output_dir=store.shown(folder.parent),
        name=folder.name,
        n_jobs=resolved.sweep.n_jobs or record.n_jobs,
        tracking=tracking,
    )
    specs = [old.with_timeout(new.train.timeout) for old, new in zip(stored, resolved.jobs, strict=True)]
    jobs = dict(zip(evaluations, specs, strict=True))
    plan = Plan(
        record.command, launcher, sweep, jobs, evaluations, record.buffer_bytes, record.warnings, is_resumed=True
    )
    if search := SearchRecord.find(folder):
        require("optuna", "a search")
        space = search.space.model_copy(update={"start": search.space.start.with_timeout(specs[0].train.timeout)})
        plan = replace(plan, search=search.model_copy(update={"space": space}))
    return driver.run_plan(plan, session)


def _record(folder: Path) -> SweepRecord:
    record = SweepRecord.find(folder)
    if record and record.jobs:
        return record
    if record:
        raise InputError(f"{store.shown(folder)} trained nothing. Run its evaluate command again instead.")
    if (folder / ".lock").exists():
        raise InputError(f"{store.shown(folder)} was stopped before it had begun. Run its command again.")
    near = suggest(folder.name, (path.parent.name for path in folder.parent.glob("*/sweep.json")), otherwise="")
    raise InputError(f"{store.shown(folder)} is not a sweep's folder. {near or 'Name one, such as outputs/NAME.'}")


def rerun(source: str, command: Command, session: Session) -> Sweep:
    with tempfile.TemporaryDirectory(prefix="pipeline-") as scratch:
        kept, stored, results = Path(scratch), [], {}
        for spec, job in _originals(source, command, kept):
            UserCode(spec.sources, kept=job.folder).keep(kept)
            start = spec.start and job.start.exists() and spec.start.model_copy(update={"path": str(job.start)})
            stored.append(spec.model_copy(update={"start": start or spec.start}))
            results[spec.name] = job.result
        resolved = resolve_over(stored, command)
        resolved.problems += folders.problems(resolved.sweep, may_join=False)  # or a job would be compared with itself
        plan = driver.checked_plan(command, resolved, session, kept)
        for file in sorted({file for spec in plan.jobs.values() for file in UserCode(spec.sources, kept).changed()}):
            session.terminal.say(f"{file} has changed since. The rerun uses the copy that was kept.", "yellow")
        plan = replace(plan, words=("rerun", source, *command.words))
        return driver.run_plan(plan, session, lambda jobs: _comparisons(jobs, results))


def _originals(source: str, command: Command, scratch: Path) -> Iterator[tuple[JobSpec, Job]]:
    path = Path(source).expanduser().resolve()
    if is_uri(source) or (re.fullmatch(r"[0-9a-f]{32}", source) and not path.exists()):
        from pipeline.tracking.fetch import ArtifactFetcher

        where = sweep_settings([word for word in command.overrides if word.startswith(("tracking.", "output_dir="))])
        found = ArtifactFetcher(where, scratch).folders(source if is_uri(source) else f"runs:/{source}")
        yield from ((_config(folder / "config.yaml"), Job(folder)) for folder in found.values())
    elif (path / "sweep.json").exists():
        for name, evaluations in _record(path).jobs.items():
            job = Job(path / "jobs" / name)
            yield from ((job.spec.model_copy(update={"eval": settings}), job) for settings in evaluations)
    else:
        file = path / "config.yaml" if path.is_dir() else path
        yield _config(file), Job(file.parent)


def _config(file: Path) -> JobSpec:
    try:
        return read_config(file)
    except PipelineError as error:
        raise InputError(f"{error} rerun takes a sweep, a job, a job's config.yaml or an MLflow run id.") from None


def _comparisons(jobs: Sequence[Job], originals: dict[str, JobResult | None]) -> Iterator[str]:
    pairs = [(job.name, originals.get(job.name), job.result) for job in jobs]
    both = [(name, old, new) for name, old, new in pairs if old and new and old.weights_sha256 and new.weights_sha256]
    if not both:
        yield "Rerun: there are no weights to compare, since the config differs or a job has no result."
        return
    differing = [(name, old) for name, old, new in both if old.weights_sha256 != new.weights_sha256]
    yield f"Rerun: the weights match the original's in {len(both) - len(differing)} of {len(both)} jobs."
    workers = {job.name: job.spec.workers for job in jobs}
    for name, old in differing:
        reason = "" if old.exact else ", and its original was not resumed exactly"
        yield f"  {name} differs{f', as expected: {ASYNCHRONOUS}' if workers[name] > 1 else reason}."
    changes = {
        f"  {key} was {before.get(key)}, and is now {after.get(key)}."
        for before, after in ((_setting(old), _setting(new)) for _, old, new in both)
        for key in before.keys() | after.keys()
        if before.get(key) != after.get(key)
    }
    yield from sorted(changes) or ["  The packages and the git commit are the same."]


def _setting(result: JobResult) -> dict[str, str | None]:
    return {**result.versions, "The git commit": result.git_commit}
