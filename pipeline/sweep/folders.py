"""Chooses and claims a sweep's folder."""

import os
import secrets
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from pipeline.errors import InputError, Problem
from pipeline.records import SweepRecord
from pipeline.spec import SweepSpec
from pipeline.storage import locks, store
from pipeline.tracking.stores.location import uri_to_store, without_password

T = TypeVar("T")
_DRAFT = ".draft-sweep-"


def choose(sweep: SweepSpec) -> Path:
    return sweep.root / (sweep.name or f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}")


def problems(sweep: SweepSpec, may_join: bool) -> list[Problem]:
    """With `may_join`, the folder may be that of an earlier sweep."""
    folder = sweep.root / (sweep.name or "")
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not existing.is_dir():
        return [Problem("output_dir", f"{existing} is not a folder. Choose another output_dir or name.")]
    if not os.access(existing, os.W_OK | os.X_OK):
        return [Problem("output_dir", f"{existing} cannot be written to. Choose another, or change its permissions.")]
    if not sweep.name or existing != folder or not any(folder.iterdir()):
        return []
    if locks.is_claimed(folder):
        return [_busy(folder)]
    record = SweepRecord.find(folder)
    if may_join and (record.jobs if record else (folder / ".lock").exists()):
        return []
    return [Problem("name", f"{store.shown(folder)} is in use. Choose another name, or leave it out to get a new one.")]


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with locks.claim(folder) as is_ours:
        if not is_ours:
            raise InputError(_busy(folder))
        yield


@contextmanager
def filled(folder: Path, fill: Callable[[Path], T]) -> Iterator[T]:
    """Claims the folder, has `fill` write into it, and yields what that returns.

    A new folder is filled under a hidden name and then renamed, so that it is either complete or absent.
    """
    if os.path.lexists(folder):
        with claimed(folder):
            yield fill(folder)
        return
    _remove_abandoned_drafts(folder.parent)
    draft = folder.with_name(f"{_DRAFT}{secrets.token_hex(4)}")
    try:
        with claimed(draft):  # the lock moves with the folder
            result = fill(draft)
            try:
                store.rename(draft, folder)
            except OSError:
                if folder.exists():
                    raise InputError(_busy(folder)) from None
                raise
            yield result
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _remove_abandoned_drafts(root: Path) -> None:
    """A draft gets its lock before its jobs, so one that has jobs and is not locked has lost its command."""
    for draft in (jobs.parent for jobs in root.glob(f"{_DRAFT}*/jobs")):
        if not locks.is_claimed(draft):
            shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def being_read(folder: Path) -> Iterator[None]:
    """Keeps `clean` from removing a sweep's files. Any number of commands may read them at once."""
    with locks.lock_contents(folder, is_shared=True) as is_ours:
        if not is_ours:
            raise InputError(f"{store.shown(folder)} is being cleaned. Wait until that has finished.")
        yield


def new_record(sweep: SweepSpec, command: Sequence[str], experiment: str) -> SweepRecord:
    return SweepRecord(
        id=uuid.uuid4().hex,
        command=tuple(map(without_password, command)),
        started=datetime.now().astimezone().isoformat(timespec="seconds"),
        tracking=sweep.tracking.replace(uri=uri_to_store(sweep), experiment=experiment),
        n_jobs=sweep.n_jobs,
    )


def _busy(folder: Path) -> Problem:
    return Problem("name", f"{store.shown(folder)} is being run by another process. Wait for it, or stop it first.")
