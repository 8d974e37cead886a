"""Creates the embedded store. MLflow's own way breaks for good if it is interrupted, or done twice at once."""

import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from pipeline import store
from pipeline.tracking.location import sqlite_uri


def artifact_root(file: Path) -> Path:
    return file.parent / "artifacts"


def ensure_store(file: Path) -> None:
    if _is_there(file):
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_name(f".{file.name}.lock")):
        if not _is_there(file):
            with store.staged(file) as draft:
                SqlAlchemyStore(sqlite_uri(draft), artifact_root(file).as_uri()).engine.dispose()
                with closing(sqlite3.connect(draft)) as database:
                    database.execute("PRAGMA journal_mode=WAL")  # or a reader, such as the UI, blocks writers


def _is_there(file: Path) -> bool:
    return file.exists() and file.stat().st_size > 0
