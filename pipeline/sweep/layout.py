"""Writes a plan into its sweep's folder, beside whatever jobs are there already."""

import math
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipeline.agent.manifest import FILE, damage_in, read_manifest, write_manifest
from pipeline.config.files import copies
from pipeline.data import DataHasher
from pipeline.errors import InputError, Warn, raise_if_any
from pipeline.launch.runner import await_release
from pipeline.records import Job, SweepRecord
from pipeline.spec import EvalSpec, JobSpec, Order, strictest
from pipeline.storage import store
from pipeline.sweep import folders
from pipeline.sweep.planning.plan import Plan, several_models
from pipeline.usercode import UserCode

if TYPE_CHECKING:
    from pipeline.tracking.stores.connection import Connection

_Evals = tuple[EvalSpec, ...]


def write_sweep(plan: Plan, folder: Path, busy: Collection[Job], warn: Warn, connection: "Connection") -> SweepRecord:
    """The record comes last, so that every job that it lists has its folder.

    The jobs in `busy` are with a cluster, and are left alone.
    """
    earlier = SweepRecord.find(folder)
    if earlier and (plan.sweep.compare.max_seeds or math.inf) < (limit := earlier.compare.max_seeds or 0):
        raise InputError.of("compare.max_seeds", f"a lower one would test the same seeds more leniently. Keep {limit}.")
    evaluations = _evaluations(plan, dict(_still_wanted(plan, folder, earlier, warn)), warn)
    tracking = plan.sweep.tracking.after(earlier.tracking) if earlier else plan.sweep.tracking
    if tracking.model:
        specs = {name: plan.jobs.get(name) or Job(folder / "jobs" / name).spec for name in evaluations}
        raise_if_any(several_models([specs[n].replace(eval=each).task for n in specs for each in evaluations[n]]))
    present = (Job(lock.parent) for lock in folder.glob("*/*/.lock"))
    await_release(job for job in present if job not in busy)  # those of a driver just killed may still be saving
    store.remove_drafts(folder, but_for={job.folder for job in busy})
    labels = {spec.config_key: spec.label for spec in plan.jobs.values() if spec.label}
    for job in (Job(folder / "jobs" / name) for name in evaluations):
        if labels and job.config_file.exists() and (label := labels.get(job.spec.config_key)) and not job.spec.label:
            Job(job.folder).write_config(job.spec.replace(label=label))
        if job not in busy and not (job.has_finished and job.config_file.exists()):
            if plan.is_resumed and job.name in plan.jobs and job.config_file.exists():
                job.write_config(plan.jobs[job.name])  # train.timeout may have changed
            elif job.name in plan.jobs:
                if job.name in plan.originals:
                    copy_progress(plan.originals[job.name], job, plan.jobs[job.name])
                write_job(job, plan.jobs[job.name], plan.kept)
            job.reopen()
    presets = {f"preset={spec.preset}" for spec in plan.specs}  # an experiment file may name one
    own: dict[str, Any] = {
        "launcher": plan.launcher.settings,
        "callbacks": plan.launcher.callbacks,
        "buffer_bytes": plan.buffer_bytes,
        "warnings": plan.warnings,
        "copies": (earlier.copies if earlier else {})
        | copies.keep(plan.config_files, [*plan.words, *presets], folder, plan.launcher),
    }
    own["compare"] = (
        earlier.compare.replace(**plan.sweep.compare.plain(exclude_none=True)) if earlier else plan.sweep.compare
    )
    fresh = folders.new_record(plan.sweep.replace(tracking=tracking), plan.words, connection.experiment_name)
    fresh = fresh.replace(jobs=evaluations, **own)
    if earlier:
        commands = dict.fromkeys([*earlier.earlier_commands, earlier.command])
        fresh = fresh.replace(
            id=connection.sweep_id(earlier, folder) or fresh.id,
            started=earlier.started,
            earlier_commands=tuple(words for words in commands if words != fresh.command),
            buffer_bytes=max(earlier.buffer_bytes, plan.buffer_bytes),
            warnings=tuple(dict.fromkeys([*earlier.warnings, *plan.warnings])),
        )
    if plan.search:
        plan.search.write(folder)
    if plan.auto:
        (folder / "jobs").mkdir(exist_ok=True)
        for trial in (each for each in plan.auto.trials if not each.job(folder).config_file.exists()):
            write_job(trial.job(folder), trial.spec, None)
        plan.auto.write(folder)
    fresh.write(folder)
    return fresh


def _still_wanted(plan: Plan, folder: Path, earlier: SweepRecord | None, warn: Warn) -> Iterator[tuple[Job, _Evals]]:
    """Yields the earlier jobs, except deleted ones and unfinished ones whose code or data has changed."""
    now = {k: source for spec in plan.jobs.values() for k, source in spec.sources.items()}
    hasher, stale = DataHasher(), set()
    outputs = tuple(name for spec in plan.jobs.values() for name in spec.env.outputs)
    for name, evaluations in earlier.jobs.items() if earlier else ():
        job = Job(folder / "jobs" / name)
        if name in plan.jobs:
            yield job, evaluations
        elif not job.folder.exists():
            warn(f"{name} has been deleted, and leaves the sweep.")
        elif not job.config_file.exists():
            warn(f"{name} has no config. It leaves the sweep, and its folder stays.")
        elif not job.has_finished and any(now.get(k, own).digest != own.digest for k, own in job.spec.sources.items()):
            warn(f"{name} did not finish, and its code has been edited. It leaves the sweep, and its folder stays.")
        elif changed := ", ".join(hasher.changed(job.spec.data.training, job.spec.env.replace(outputs=outputs))):
            if job.has_finished:
                stale.add(changed)
                yield job, evaluations
            else:
                warn(f"{name} did not finish, and {changed} has changed. It leaves the sweep, and its folder stays.")
        else:
            yield job, evaluations
    for changed in sorted(stale):
        warn(f"{changed} has changed. The jobs that trained on it before are ranked as configs of their own.")


def _evaluations(plan: Plan, earlier: dict[Job, _Evals], warn: Warn) -> dict[str, _Evals]:
    """The latest `eval.*` holds for all the jobs on an env, so that they are ranked together.

    The exception is `eval.order`, which follows from each job's own kwargs and wrappers.
    """
    by_env = {spec.env.id: plan.evaluations[name] for name, spec in plan.jobs.items()}
    envs = {job: (plan.jobs.get(job.name) or job.spec).env.id for job in earlier}
    if envs and not by_env.keys() & set(envs.values()):
        warn(f"the jobs that were here are on {min(envs.values())}. To add seeds to them, repeat all their keys.")
    orders = {job: strictest(Order, (settings.order for settings in own)) for job, own in earlier.items()}
    return {
        job.name: tuple(settings.replace(order=orders[job]) for settings in by_env.get(envs[job], own))
        for job, own in earlier.items()
    } | plan.evaluations


def write_job(job: Job, spec: JobSpec, kept: Path | None) -> None:
    UserCode(spec.sources, kept=kept or job.folder).keep(job.folder)
    if spec.start and not job.start.exists():
        store.copy_folder(Path(spec.start.path), job.start)
    job.write_config(spec)


def copy_progress(original: Job, job: Job, spec: JobSpec) -> None:
    """Copies the checkpoints, metrics and final state of `original`, so that `job` resumes from its end."""
    for checkpoint in (each for each in original.checkpoints if not damage_in(each)):
        with store.staged(job.checkpoint(int(checkpoint.name))) as draft:
            shutil.copytree(checkpoint, draft)
            (draft / FILE).unlink()
            write_manifest(draft, read_manifest(checkpoint)[0].replace(job=spec))  # `evaluate` tells runs apart by it
    for source, target in ((original.metrics_file, job.metrics_file), (original.final_state_file, job.state_file)):
        if source.exists():
            with store.staged(target) as draft:
                shutil.copyfile(source, draft)


@contextmanager
def kept_code(jobs: Iterable[Job]) -> Iterator[Path]:
    """Yields a temporary folder with the user's code as `jobs` kept it, for new jobs to copy."""
    with tempfile.TemporaryDirectory(prefix="pipeline-") as folder:
        for job in jobs:
            UserCode(job.spec.sources, kept=job.folder).keep(Path(folder))
        yield Path(folder)


def with_kept_start(spec: JobSpec, job: Job) -> JobSpec:
    """Returns the spec, with its starting agent (if any) replaced by the copy that `job` keeps."""
    return spec.replace(start=spec.start and spec.start.replace(path=str(job.start)))
