"""`clean`: what can go from a sweep's folder with no loss to its winner, its report or a resume."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from pipeline import store
from pipeline.errors import InputError
from pipeline.records import Job, Selection, SweepRecord, TaskSelection
from pipeline.spec import SweepSpec
from pipeline.sweep.listing import overview, require_sweep
from pipeline.tracking.settings import mlflow_settings

STATES = "the last state of finished jobs, which only extend needs"
LEFTOVERS = "drafts and damaged files"
CHECKPOINTS = "checkpoints other than each job's best"
COPIES = "their copies in MLflow's local store"


def removable(folder: Path, only_best: bool) -> dict[str, list[Path]]:
    """By kind. The sweep's lock must not be held yet."""
    require_sweep(folder)
    if (state := overview(folder)["state"]) in ("running", "damaged"):
        fix = "Wait for it, or stop it first." if state == "running" else "Resume it first, which repairs it."
        raise InputError(f"{store.shown(folder)} is {state}. {fix}")
    if only_best and state == "interrupted":
        raise InputError(f"{store.shown(folder)} has not finished, so its best are not known. Resume it first.")
    jobs = [Job(path) for name in ("jobs", "trials") for path in sorted(folder.glob(f"{name}/[!.]*"))]
    over = [job for job in jobs if job.is_over]
    homes = [folder, *(job.folder for job in over), *(job.folder / "checkpoints" for job in over)]
    found = {
        STATES: [job.final_state_file for job in over if job.final_state_file.exists()],
        LEFTOVERS: [path for home in homes for kind in ("draft", "damaged") for path in home.glob(f".{kind}-*")],
    }
    if only_best:
        needed = {*_named_by_other_sweeps(folder)}
        needed |= {folder / source for task in Selection.read(folder).tasks for source in _needed(task)}
        spare = {job: [each for each in _unpicked(job) if each not in needed] for job in over}
        found |= {CHECKPOINTS: [each for own in spare.values() for each in own], COPIES: _copies(folder, spare)}
    return {kind: paths for kind, paths in found.items() if paths}


def _needed(task: TaskSelection) -> Iterator[str]:
    """Each run's best, and the opponents. In a game every checkpoint may be drawn as an opponent, and is rated."""
    yield from (task.best.source, *task.opponents)
    yield from {each.job: each.source for each in reversed(task.candidates)}.values()
    yield from (each.source for each in task.candidates if task.games)


def _unpicked(job: Job) -> list[Path]:
    best = job.result and job.result.best_step
    return [each for each in job.checkpoints if int(each.name) != best]


def _named_by_other_sweeps(folder: Path) -> Iterator[Path]:
    """As a baseline or an opponent, in the same output folder."""
    for record in filter(None, (SweepRecord.find_intact(each) for each in folder.parent.iterdir() if each.is_dir())):
        for settings in (each for own in record.jobs.values() for each in own):
            for reference in (*settings.baselines.values(), *settings.opponents.values()):
                yield from (Path(text).resolve() for text in (reference, reference.rpartition("@")[0]))


def _copies(folder: Path, spare: dict[Job, list[Path]]) -> list[Path]:
    record = SweepRecord.read(folder)
    with mlflow_settings():
        from pipeline.tracking.local_copies import unregistered_copies

        sweep = SweepSpec(output_dir=str(folder.parent), tracking=record.tracking)
        return unregistered_copies(sweep, record.id, {job.name: own for job, own in spare.items()})


def remove(path: Path) -> None:
    """A folder becomes a draft first, so that no reader ever finds half of it."""
    if path.is_dir():
        shutil.rmtree(path if path.name.startswith(".") else path.rename(path.with_name(f".draft-{path.name}")))
    else:
        path.unlink()
