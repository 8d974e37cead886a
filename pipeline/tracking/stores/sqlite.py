"""Creates and repairs the SQLite store. MLflow's own way leaves it broken if interrupted, or done twice at once."""

import shutil
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as RegistryStore
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
from mlflow.tracking._tracking_service import utils as tracking_utils

from pipeline.storage import store
from pipeline.tracking.stores.location import sqlite_uri
from pipeline.tracking.stores.relocation import APPLICATION_ID, artifact_root, follow_move


def prepare(uri: str, file: Path) -> None:
    """MLflow remembers connections and artifact paths, which a move or a deletion in a notebook's life outdates."""
    for kind in (SqlAlchemyStore, RegistryStore):
        if engine := getattr(kind, "_engine_map", {}).get(uri):
            engine.dispose()
    getattr(tracking_utils, "_artifact_repos_cache", {}).clear()
    ensure_store(file)
    follow_move(file)


def checkpoint(file: Path) -> None:
    """Moves the write-ahead log into the file, so that a copy of that alone is complete."""
    if file.exists():
        with suppress(sqlite3.Error), closing(sqlite3.connect(file)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def set_aside_if_damaged(file: Path) -> bool:
    try:
        if file.exists():
            with closing(sqlite3.connect(file)) as database:
                database.execute("SELECT count(*) FROM sqlite_master")
    except sqlite3.OperationalError:  # it is locked, or not ours to read
        raise
    except sqlite3.DatabaseError:
        for suffix in ("-wal", ""):
            store.set_aside(file.with_name(file.name + suffix))
        return True
    return False


def template() -> Path:
    """An empty store takes seconds of migrations, so one is kept for each MLflow version, and copied."""
    _make_once(file := store.cache_folder() / f"mlflow-{mlflow.__version__}.db", _migrate)
    return file


def ensure_store(file: Path) -> None:
    def copy_template(draft: Path) -> None:
        shutil.copyfile(template(), draft)
        with closing(sqlite3.connect(draft)) as database:
            with database:
                place = (artifact_root(file) / "0").as_uri()
                database.execute("UPDATE experiments SET artifact_location = ?", [place])
            database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            database.execute("PRAGMA journal_mode=WAL")  # or a reader, such as the UI, blocks the writer

    _make_once(file, copy_template)


def _migrate(draft: Path) -> None:
    SqlAlchemyStore(sqlite_uri(draft), draft.parent.as_uri()).engine.dispose()


def _make_once(file: Path, make: Callable[[Path], None]) -> None:
    def is_there() -> bool:
        return file.exists() and file.stat().st_size > 0

    if not is_there():
        file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(file.with_name(f".{file.name}.lock")):
            if not is_there():
                for leftover in ("wal", "shm"):  # from a store that was deleted; SQLite would replay them
                    file.with_name(f"{file.name}-{leftover}").unlink(missing_ok=True)
                with store.staged(file) as draft:
                    make(draft)
