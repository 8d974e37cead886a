"""`clean` removes from a sweep's folder the files that its winner, its report and a resume do not need."""

import re
import shutil
from argparse import Namespace
from collections.abc import Collection, Iterator
from pathlib import Path

from rich.filesize import decimal

from pipeline.console.terminal import Terminal
from pipeline.errors import InputError
from pipeline.records import Job, Selection, SweepRecord, TaskSelection
from pipeline.spec import SweepSpec
from pipeline.storage import locks, store
from pipeline.sweep import folders
from pipeline.sweep.overview import overview, require_sweep, size_of
from pipeline.sweep.references import references_in
from pipeline.tracking.settings import mlflow_settings

_MLFLOWS_OWN = r"artifacts|mlflow\.db.*"
STATES = "the last state of finished jobs, which only extend needs"
LEFTOVERS = "drafts and damaged files"
CHECKPOINTS = "checkpoints other than each job's best, without which it cannot be extended"
COPIES = "their copies in MLflow's local store"


def run(arguments: Namespace) -> int:
    named, terminal, total = list(map(store.sweep_path, arguments.sweeps)), Terminal(), 0
    sweeps = [each for each in named if len(named) == 1 or not re.fullmatch(_MLFLOWS_OWN, each.name)]  # of outputs/*
    for folder in sweeps:
        require_cleanable(folder, only_best := arguments.keep == "best")
    for folder in sweeps:
        with folders.claimed(folder), locks.lock_contents(folder, is_shared=False) as is_ours:
            if not is_ours:
                fault = f"{store.shown(folder)} is being read by extend or evaluate"
                raise InputError(f"{fault}. Wait until that has finished.")
            require_cleanable(folder, only_best, is_claimed_by_us=True)  # again, now that no command can change it
            kinds = removable(folder, only_best)
            terminal.say(f"{store.shown(folder)}{'' if kinds else ': nothing to remove'}", "bold")
            for kind, paths in kinds.items():
                total += (size := sum(map(size_of, paths)))
                terminal.say(f"  {decimal(size)}: {kind} ({len(paths):,})")
                for path in paths if arguments.yes else ():
                    remove(path)
    terminal.say(f"Freed {decimal(total)}." if arguments.yes else f"With --yes, this would free {decimal(total)}.")
    if arguments.keep == "all":
        terminal.say("--keep best also removes the checkpoints that no job picked, but for a game's.", "dim")
    return 0


def require_cleanable(folder: Path, only_best: bool, is_claimed_by_us: bool = False) -> None:
    require_sweep(folder)
    if (state := overview(folder, is_claimed_by_us)["state"]) in ("running", "damaged"):
        fix = "Wait for it, or stop it first." if state == "running" else "Resume it first, which repairs it."
        raise InputError(f"{store.shown(folder)} is {state}. {fix}")
    if only_best and state == "interrupted":
        raise InputError(f"{store.shown(folder)} has not finished, so its best are not known. Resume it first.")


def removable(folder: Path, only_best: bool) -> dict[str, list[Path]]:
    """Returns the paths that can be removed from the sweep, grouped by a description of their kind."""
    jobs = [Job(path) for name in ("jobs", "trials") for path in sorted(folder.glob(f"{name}/[!.]*"))]
    over = [job for job in jobs if job.is_over]
    homes = [folder, *(job.folder for job in over), *(job.folder / "checkpoints" for job in over)]
    found = {
        STATES: [job.final_state_file for job in over if job.final_state_file.exists()],
        LEFTOVERS: [path for home in homes for kind in ("draft", "damaged") for path in home.glob(f".{kind}-*")],
    }
    if only_best:
        named = {each for root in {folder.parent, folder.resolve().parent} for each in references_in(root)}
        needed = {folder / source for task in Selection.read(folder).tasks for source in _needed(task)}
        spare = {job: [each for each in _unpicked(job, named) if each not in needed] for job in over}
        found |= {CHECKPOINTS: [each for own in spare.values() for each in own], COPIES: _copies(folder, spare)}
    return {kind: paths for kind, paths in found.items() if paths}


def _needed(task: TaskSelection) -> Iterator[str]:
    """Yields the agents to keep: each run's best, and the opponents. In a game, all are kept, since all are rated."""
    yield from (task.best.source, *task.opponents, *(pick for config in task.configs for pick in config.picks))
    best_of_job: dict[str, str] = {}
    yield from (best_of_job.setdefault(each.job, each.source) for each in task.candidates)  # the best come first
    yield from (each.source for each in task.candidates if task.games)


def _unpicked(job: Job, references: Collection[str]) -> Iterator[Path]:
    """Yields the job's checkpoints other than its best and those that `references` may name.

    A reference may be a glob, a URI or relative to any folder. So its step is kept unless it names another job.
    """
    mine = (each for each in references if job.name in each or not re.search(r"-seed\d+/", each))
    kept = {step for each in mine for step in re.findall(r"checkpoints/(\d+)", each)}
    kept.add(str(job.result.best_step) if job.result else "")  # a pruned trial has none
    return (each for each in job.checkpoints if each.name not in kept)


def _copies(folder: Path, spare: dict[Job, list[Path]]) -> list[Path]:
    record = SweepRecord.read(folder)
    with mlflow_settings():
        from pipeline.tracking.stores.local_copies import unregistered_copies

        sweep = SweepSpec(output_dir=str(folder.parent), tracking=record.tracking)
        return unregistered_copies(sweep, record.id, {job.name: own for job, own in spare.items()})


def remove(path: Path) -> None:
    """Removes a file or a folder. A folder is first renamed as a draft, so that no reader ever finds half of it."""
    if path.is_dir():
        shutil.rmtree(path if path.name.startswith(".") else path.rename(path.with_name(f".draft-{path.name}")))
    else:
        path.unlink()
