"""Notices that an embedded store has moved. MLflow keeps absolute paths, and would go on using the old place."""

import sqlite3
from contextlib import closing
from pathlib import Path

APPLICATION_ID = 0x524C5049  # in the header of a store made here, whose artifacts are beside it
_PATHS = {
    "experiments": ("artifact_location",),
    "runs": ("artifact_uri",),
    "model_versions": ("source", "storage_location"),
}


def artifact_root(file: Path) -> Path:
    return file.parent / "artifacts"


def follow_move(file: Path) -> None:
    """The default experiment's artifact folder, which is never used, records where the store last was."""
    with closing(sqlite3.connect(file, timeout=30)) as database, database:
        if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            return
        (place,) = database.execute("SELECT artifact_location FROM experiments WHERE experiment_id = 0").fetchone()
        old, new = place.removesuffix("/0"), artifact_root(file).as_uri()
        if old == new:
            return
        for table, columns in _PATHS.items():
            for column in columns:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"old": old, "new": new},
                )
