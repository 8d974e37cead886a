"""Files and folders that appear whole or not at all, and hashes of plain data."""

import errno
import hashlib
import json
import math
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pipeline.errors import InputError

_LONGEST_PAUSE = 30.0  # seconds, so a stale handle is retried for about a minute and a half


@contextmanager
def staged(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yields a hidden sibling of `path`, to be made a file or a folder; it replaces `path` on success.

    If `durable`, that holds through a power cut too.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".draft-{secrets.token_hex(4)}{path.suffix}")
    try:
        yield draft
        if durable:
            flush(draft)
        if draft.is_dir() and path.is_dir():
            old = path.rename(draft.with_name(f"{draft.name}.old"))
            draft.rename(path)
            shutil.rmtree(old)
        else:
            draft.replace(path)
        if durable:
            _fsync(path.parent)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)


def rename(path: Path, target: Path) -> None:
    """Renames a file or a folder so that the new name holds through a power cut."""
    path.rename(target)
    _fsync(target.parent)


def flush(path: Path) -> None:
    """Forces a file, or a folder with all that is in it, to be written to the disk."""
    for each in (*path.rglob("*"), path):
        _fsync(each)


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # which some network disks answer for a folder
            raise
    finally:
        os.close(descriptor)


def set_aside(path: Path) -> None:
    """Hides a damaged file or folder from every reader, and keeps it."""
    if path.exists():
        path.rename(path.with_name(f".damaged-{secrets.token_hex(2)}-{path.name}"))


def remove_drafts(folder: Path, but_for: Set[Path] = frozenset()) -> None:
    """Removes what killed processes left half written, except in `but_for`, where a live process may be writing."""
    for draft in list(folder.rglob(".draft-*")):
        if but_for.isdisjoint(draft.parents):
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink(missing_ok=True)


def read_bytes(path: Path, offset: int = 0) -> bytes:
    """Reads a file that another machine may be replacing. NFS then reports a stale handle, and a new one is taken."""
    pause = 0.01
    while True:
        try:
            with path.open("rb") as file:
                file.seek(offset)
                return file.read()
        except OSError as error:
            if error.errno != errno.ESTALE or pause > _LONGEST_PAUSE:
                raise
        time.sleep(pause := 2 * pause)


def read_text(path: Path, most_bytes: int, kind: str) -> str:
    """Reads a file of the user's, which is refused if it is larger than the limit for its `kind`."""
    try:
        if path.stat().st_size > most_bytes:
            raise InputError(f"{path} is larger than the limit of {most_bytes:,} bytes for {kind}.")
        with path.open("rb") as file:
            content = file.read(most_bytes)
        return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def write_text(path: Path, text: str, durable: bool = True) -> None:
    with staged(path, durable) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def copy_folder(source: Path, target: Path) -> None:
    with staged(target) as draft:
        shutil.copytree(source, draft)


def to_strict_json(value: Any) -> Any:
    """Encodes the two things in users' values that strict JSON lacks: non-finite floats and keys that are not text."""
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, list | tuple):
        return [to_strict_json(item) for item in value]
    if not isinstance(value, dict):
        return value
    if all(isinstance(key, str) and key not in ("$float", "$items") for key in value):
        return {key: to_strict_json(item) for key, item in value.items()}
    return {"$items": to_strict_json(list(value.items()))}


def from_strict_json(value: Any) -> Any:
    match value:
        case {"$float": text}:
            return float(text)
        case {"$items": items}:
            return dict(from_strict_json(items))
        case dict():
            return {key: from_strict_json(item) for key, item in value.items()}
        case list():
            return [from_strict_json(item) for item in value]
    return value


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def fingerprint(value: Any) -> str:
    """Returns a hash of plain data that does not depend on the order of keys."""
    return sha256(json.dumps(to_strict_json(_keys_sorted(value)), sort_keys=True).encode())


def _keys_sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _keys_sorted(value[key]) for key in sorted(value, key=repr)}
    return [_keys_sorted(item) for item in value] if isinstance(value, list | tuple) else value


def cache_folder(name: str = "") -> Path:
    """Returns a folder for what is slow to make and safe to delete. It is temporary if the usual one is read-only."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (never raises)
    with suppress(OSError):
        if (folder := Path(home, "rl-pipeline", name)).is_absolute():
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    root = Path(tempfile.gettempdir(), f"rl-pipeline-{os.getuid()}")
    root.mkdir(mode=0o700, exist_ok=True)
    root = root if root.lstat().st_uid == os.getuid() else Path(tempfile.mkdtemp(prefix="rl-pipeline-"))
    (root / name).mkdir(exist_ok=True)
    return root / name


def slug(text: str, limit: int = 40) -> str:
    """Returns `text` as a short, portable part of a file name."""
    return re.sub(r"[^\w.-]+", "-", text)[-limit:].strip("-.") or "env"


def sweep_path(path: Path) -> Path:
    """Returns the absolute path of a sweep's folder, such that its parent is the output folder that it belongs to.

    Links are followed, but for a sweep that was moved out of its output folder and is linked from there.
    """
    real, link = path.expanduser().resolve(), path.expanduser().parent.resolve() / path.name
    if not link.is_symlink() or link.parent == real.parent or (real.parent / "mlflow.db").exists():
        return real
    return link if (link.parent / "mlflow.db").exists() or len([*link.parent.glob("*/sweep.json")]) > 1 else real


def relative(path: Path, start: Path) -> str:
    return Path(os.path.relpath(path, start)).as_posix()


def shown(path: Path) -> str:
    """Returns `path` as the user would type it from the current directory."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
