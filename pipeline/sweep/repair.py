"""Repairs a stored sweep before it is resumed, so that a damaged file costs at most its own job's work.

A damaged file is named and set aside. It is then restored from a copy, rebuilt, or left for its job to make again.
"""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from pipeline.agent.manifest import damage_in, manifest_sha256, read_manifest
from pipeline.auto.record import AutoRecord
from pipeline.errors import DamagedFile, InputError, Warn
from pipeline.evaluation.score_cache import Scores
from pipeline.records import Document, Job, JobResult, SweepRecord, read_config
from pipeline.search.record import SearchRecord
from pipeline.spec import JobSpec, TrackingSpec
from pipeline.storage import locks, store
from pipeline.usercode.code import kept_name

D = TypeVar("D", bound=Document)


def repair(folder: Path, warn: Warn) -> None:
    """The caller holds the sweep's lock. Jobs that are running, as in Slurm, are left alone."""
    if not (folder / "jobs").is_dir():
        return
    record, search = _restore(SweepRecord, folder, warn), _restore(SearchRecord, folder, warn)
    auto = _restore(AutoRecord, folder, warn)
    if not (search or auto) and (folder / "trials").is_dir():
        kind = SearchRecord if any(folder.glob("trials/trial*")) else AutoRecord
        warn(f"{_lost(kind.file(folder))}, so its jobs are ranked without a verdict on tuning.")
    jobs = [Job(path) for path in sorted(folder.glob("jobs/[!.]*")) if not record or path.name in record.jobs]
    trials = (
        [job for own in search.studies for trial in own.trials for job in own.jobs(trial, folder)] if search else []
    )
    trials += [trial.job(folder) for trial in auto.trials] if auto else []
    if record is None and not any(job.log_file.exists() or job.result for job in (*jobs, *trials)):
        return  # no job has run, so it was stopped while they were being written, and some may be lacking
    for job in (*jobs, *trials):
        if job.folder.is_dir() and not locks.is_claimed(job.folder):
            _repair_job(job, warn)
    if record is None:
        _rebuilt_record([job for job in jobs if job.config_file.exists()], folder).write(folder)
        lost = "Any launcher, tracking.* or later eval.* that the sweep had must be given again."
        warn(f"{_lost(SweepRecord.file(folder))}, and has been rebuilt from the jobs. {lost}")
        if (folder / ".submitit").exists() and not all(job.has_finished for job in jobs):
            raise InputError("nothing was launched, since it ran through submitit. Resume with its launcher.")


def _lost(file: Path) -> str:
    return f"{store.shown(file)} was missing or damaged"


def _restore(kind: type[D], folder: Path, warn: Warn) -> D | None:
    if found := kind.find_intact(folder):
        return found
    store.set_aside(kind.file(folder))
    try:
        (found := kind.read_file(kind.backup(folder))).write(folder)
    except DamagedFile:
        return None
    warn(f"{_lost(kind.file(folder))}, and has been restored from its backup.")
    return found


def _rebuilt_record(jobs: list[Job], folder: Path) -> SweepRecord:
    """As in any sweep, the `eval.*` of the latest job on an env holds for all. The id is for MLflow to supply."""
    written = {job: job.config_file.stat().st_mtime for job in jobs}
    latest = {job.spec.env.id: job.spec.eval for job in sorted(jobs, key=written.__getitem__)}
    started = datetime.fromtimestamp(min(written.values(), default=0)).astimezone()
    return SweepRecord(
        id="",
        command=("rerun", store.shown(folder)),
        started=started.isoformat(timespec="seconds"),
        tracking=TrackingSpec(),
        n_jobs=None,
        jobs={job.name: (latest[job.spec.env.id],) for job in jobs},
    )


def _repair_job(job: Job, warn: Warn) -> None:
    if not _repair_config(job, warn):
        return
    for kind, cost in ((JobResult, "The job will be scored again"), (Scores, "Its episodes will be played again")):
        if kind.file(job.folder).exists() and kind.find_intact(job.folder) is None:
            store.set_aside(kind.file(job.folder))
            warn(f"{store.shown(kind.file(job.folder))} was damaged. {cost}.")
    _repair_metrics(job, warn)
    _repair_code(job, warn)
    if not job.is_over:
        _repair_start(job, warn)
    elif job.has_finished and job.checkpoints and all(map(damage_in, job.checkpoints)):
        job.reopen()
        warn(f"every checkpoint of {store.shown(job.folder)} is damaged. The job will be trained again.")


def _repair_config(job: Job, warn: Warn) -> bool:
    """Whether the job now has one."""
    if _intact_config(job):
        return True
    store.set_aside(job.config_file)
    if spec := next(_copies_of_config(job), None):
        job.write_config(spec)
        warn(f"{_lost(job.config_file)}, and has been rebuilt.")
    else:
        warn(f"{_lost(job.config_file)}, and has no copy. Unless it is a trial, run its command again.")
    return spec is not None


def _intact_config(job: Job) -> JobSpec | None:
    """YAML that is cut short may still be valid, but then lacks the last key."""
    try:
        spec = read_config(job.config_file)
    except DamagedFile:
        return None
    return spec if "start" in spec.model_fields_set else None


def _copies_of_config(job: Job) -> Iterator[JobSpec]:
    """A checkpoint has it whole. Another seed of the same config has all but the seed."""
    for folder in reversed(job.checkpoints):
        if not damage_in(folder) and (spec := read_manifest(folder)[0].job):
            yield spec
    config, _, seed = job.name.rpartition("-seed")
    others = [_intact_config(Job(path)) for path in job.folder.parent.iterdir() if path.name.startswith(f"{config}-")]
    yield from (spec.replace(seed=int(seed)) for spec in others if spec and seed.isdecimal())


def _repair_metrics(job: Job, warn: Warn) -> None:
    """A job that was killed may have left half a line, which is no damage."""
    lines, _ = job.metrics()
    text = job.metrics_file.read_bytes() if job.metrics_file.exists() else b""
    if len(lines) < text.count(b"\n") or (text and not lines) or (job.has_finished and not text.endswith(b"\n")):
        store.set_aside(job.metrics_file)
        store.write_text(job.metrics_file, "".join(f"{json.dumps(line)}\n" for line in lines))
        warn(f"{_lost(job.metrics_file)}. Its curves have {len(lines):,} points left.")


def _repair_code(job: Job, warn: Warn) -> None:
    for source in (each for top in job.spec.sources.values() for each in (top, *top.imports.values())):
        if _has_content(file := job.folder / kept_name(source), source.sha256):
            continue
        homes = (*job.checkpoints, *job.folder.parents[1].glob("*/*"))
        copies = (Path(source.path), *(home / kept_name(source) for home in homes))
        if intact := next((copy for copy in copies if _has_content(copy, source.sha256)), None):
            store.set_aside(file)
            with store.staged(file) as draft:
                draft.write_bytes(intact.read_bytes())
        warn(f"{_lost(file)}, and {'has been restored' if intact else 'has no copy'}.")


def _has_content(file: Path, sha256: str) -> bool:
    return file.is_file() and store.sha256(file.read_bytes()) == sha256


def _repair_start(job: Job, warn: Warn) -> None:
    if (start := job.spec.start) and damage_in(job.start):
        copies = (Path(start.path), *job.folder.parents[1].glob("*/*/start"))
        if intact := next((c for c in copies if not damage_in(c) and manifest_sha256(c) == start.sha256), None):
            store.set_aside(job.start)
            store.copy_folder(intact, job.start)
        warn(f"{_lost(job.start)}, and {'has been restored' if intact else 'has no copy'}.")
