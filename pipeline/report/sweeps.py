"""Reads the sweeps that a report or a paper is about."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from pipeline.config.files.copies import with_copies
from pipeline.errors import InputError
from pipeline.records import CandidateScore, Job, Selection, SweepRecord
from pipeline.selection.merge import merge
from pipeline.storage import store


def read_sweeps(folders: Sequence[Path], place: Path) -> tuple[dict[Path, Selection], Selection, Path]:
    """Returns each sweep's selection, all of them as one, and the folder that the sources in that one start from."""
    selections = {folder: _selection(folder) for folder in folders}
    if len(selections) == 1:
        return selections, selections[folders[0]], folders[0]
    return selections, merge({store.relative(folder, place): own for folder, own in selections.items()}), place


def job_of(candidate: CandidateScore, home: Path) -> Job:
    return Job((home / candidate.source).resolve().parents[1])


def _selection(folder: Path) -> Selection:
    if selection := Selection.find(folder):
        return selection
    if SweepRecord.find(folder):
        raise InputError(f"{store.shown(folder)} has not finished, so there is nothing to report yet. Resume it.")
    raise InputError(f"{store.shown(folder)} is not a sweep's folder. Name one, such as outputs/NAME.")


def commands_of(folder: Path) -> list[str]:
    """Returns the commands that run the sweep again as a new one. If it was added to, only `rerun` does that."""
    record = SweepRecord.read(folder)
    jobs = (Job(folder / "jobs" / name) for name in (record.jobs if record.copies else ()))
    presets = {job.spec.preset for job in jobs if job.config_file.exists()}
    untyped = [
        each for each in presets & record.copies.keys() if len(presets) == 1 and each not in repr(record.command)
    ]
    words = with_copies([*record.command, *(f"preset={each}" for each in untyped)], record.copies, folder)
    typed = [word for word in words if not word.lstrip("+").startswith("name=")]
    commands = [
        *([] if record.earlier_commands else [typed]),
        *([["rerun", store.shown(folder)]] if record.jobs else []),
    ]
    return [shlex.join(["python", "-m", "pipeline", *own]) for own in commands]
