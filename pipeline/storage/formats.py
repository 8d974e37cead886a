"""The versions of the stored formats, and the migrations between them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pipeline.errors import DamagedFile, PipelineError
from pipeline.storage import store

Content = dict[str, Any]


def _unchanged(content: Content) -> Content:
    """Migrates to a version that only adds fields, whose defaults are right for earlier files."""
    return content


# The first function of a format turns the content of version 1 into that of version 2, and so on.
# They are applied as a file is read, so that what is stored never changes.
MIGRATIONS: dict[str, tuple[Callable[[Content], Content], ...]] = {
    "agent": (_unchanged, _unchanged),
    "auto": (),
    "config": (_unchanged, _unchanged),
    "result": (_unchanged, _unchanged),
    "resume": (),
    "scores": (_unchanged, _unchanged),
    "search": (_unchanged, _unchanged),
    "selection": (_unchanged, _unchanged),
    "sweep": (_unchanged, _unchanged),
}


def version_of(kind: str) -> int:
    return 1 + len(MIGRATIONS[kind])


def stamp(kind: str, content: Content) -> Content:
    return {"format": kind, "version": version_of(kind), **content}


def unstamp(kind: str, document: Any, path: Path, verify: Callable[[Content], None] = lambda _: None) -> Content:
    """Returns the content of a stamped document, in the latest version. `verify` sees it as it was written."""
    version = document.get("version") if isinstance(document, dict) and document.get("format") == kind else None
    if not isinstance(version, int) or version < 1:
        raise DamagedFile(f"{path} is not in the {kind} format. Restore it from a copy.")
    if version > version_of(kind):
        fix = f"this release reads up to version {version_of(kind)}. Upgrade rl-pipeline."
        raise PipelineError(f"{path} is in {kind} format version {version}, and {fix}")
    content = {key: value for key, value in document.items() if key not in ("format", "version")}
    verify(content)
    for migrate in MIGRATIONS[kind][version - 1 :]:
        content = migrate(content)
    return content


def to_json(kind: str, content: Content) -> str:
    return json.dumps(stamp(kind, content), indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def read_json(path: Path, kind: str, verify: Callable[[Content], None] = lambda _: None) -> Content:
    try:
        document = json.loads(store.read_bytes(path))
    except OSError as error:
        raise DamagedFile(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise DamagedFile(f"{path} is damaged: {error}. Restore it from a copy.") from None
    return unstamp(kind, document, path, verify)
