"""Chooses and claims a sweep's folder."""

import os
import secrets
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from pipeline import store
from pipeline.errors import InputError
from pipeline.records import SweepRecord
from pipeline.spec import EvalSpec, SweepSpec
from pipeline.tracking.location import without_password


def choose(sweep: SweepSpec) -> Path:
    return sweep.root / (sweep.name or f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}")


def problems(sweep: SweepSpec) -> list[str]:
    folder = sweep.root / (sweep.name or "")
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not existing.is_dir():
        return [f"output_dir: {existing} is not a folder. Choose another output_dir or name."]
    if not os.access(existing, os.W_OK | os.X_OK):
        return [f"output_dir: {existing} cannot be written to. Choose another, or change its permissions."]
    if sweep.name and existing == folder and any(folder.iterdir()):
        return [_taken(folder)]
    return []


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with store.claim(folder) as is_ours:
        if not is_ours or SweepRecord.find(folder):
            raise InputError(_taken(folder))
        yield


def write_record(folder: Path, command: Sequence[str], jobs: dict[str, tuple[EvalSpec, ...]]) -> SweepRecord:
    started = datetime.now().astimezone().isoformat(timespec="seconds")
    words = tuple(map(without_password, command))
    record = SweepRecord(id=uuid.uuid4().hex, command=words, started=started, jobs=jobs)
    record.write(folder)
    return record


def _taken(folder: Path) -> str:
    return f"name: {store.shown(folder)} is in use. Choose another name, or leave it out to get a new one."
