"""Moves files between the driver and a worker in pieces, and a job's changes as whole snapshots of its folder."""

import hashlib
import io
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pipeline.errors import RunError
from pipeline.storage import store

MESSAGE_BYTES = 2**22
APPENDED = ("metrics.jsonl", "job.log")  # of a job's files, so only their new ends are sent
_PASSING = (*APPENDED, ".progress", ".stalled")  # the changes that need not wait for the disk
_RECORD = ("checkpoints/", ".resume", ".final", ".restarts/", "scores.json", "result.json")
Stamp = tuple[int, int, int]  # a file's inode, time of change and size


class Piece(NamedTuple):
    name: str
    content: bytes  # which follows the file's earlier pieces


def messages(files: Iterable[tuple[str, BinaryIO]]) -> Iterator[list[Piece]]:
    """Yields the rest of each file, in lists of about `MESSAGE_BYTES`. The last list may be empty."""
    pieces, size = list[Piece](), 0
    for name, file in files:
        content = None
        while content is None or len(content) == MESSAGE_BYTES:
            pieces.append(Piece(name, content := file.read(MESSAGE_BYTES)))
            if (size := size + len(content) + len(name)) >= MESSAGE_BYTES:
                yield pieces
                pieces, size = [], 0
    yield pieces


def write_pieces(pieces: Iterable[Piece], folder: Path) -> None:
    for name, content in pieces:
        (path := inside(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(content)


def inside(folder: Path, name: str) -> Path:
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise RunError(f"a Dask worker named {name}, which is outside the job's folder.")
    return folder / name


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(partial(file.read, MESSAGE_BYTES), b""):
            digest.update(block)
    return digest.hexdigest()


def stamps_in(folder: Path) -> dict[str, Stamp]:
    """Returns the files of a job or an agent, less its locks and drafts."""
    found = {}
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".draft-")]
        for path in (f"{parent}/{name}" for name in names if not name.startswith((".draft-", ".lock", ".lease"))):
            with suppress(FileNotFoundError):
                own = os.stat(path)  # noqa: PTH116 (a third of the time)
                found[path.removeprefix(f"{folder}/")] = own.st_ino, own.st_mtime_ns, own.st_size
    return found


class Changes(NamedTuple):
    """What a snapshot has changed, besides the files that come in its pieces."""

    removed: list[str]
    offsets: dict[str, int]  # at which the pieces of an `APPENDED` file start


class Snapshots:
    """The worker's side. A snapshot is the folder as it was at one instant, so a job can resume from it."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._sent = folder, stamps_in(folder)
        self._offsets = {name: self._sent[name][2] if name in self._sent else 0 for name in APPENDED}

    def has_new_save(self) -> bool:
        return _record(stamps_in(self._folder)) != _record(self._sent)

    @contextmanager
    def take(self) -> Iterator[tuple[dict[str, BinaryIO], Changes]]:
        """Yields the files that have changed since the last snapshot. They are open, so replacing one does no harm."""
        while True:
            stamps = stamps_in(self._folder)
            with ExitStack() as opened:
                changed = [name for name, stamp in stamps.items() if self._sent.get(name) != stamp]
                changed = [name for name in changed if name not in APPENDED]
                files: dict[str, BinaryIO] = {}
                with suppress(FileNotFoundError):
                    files = {name: opened.enter_context((self._folder / name).open("rb")) for name in changed}
                later = stamps_in(self._folder)
                if len(files) == len(changed) and _record(stamps) == _record(later):
                    offsets = {name: self._offsets[name] for name in APPENDED if name in later}
                    tails = {name: store.read_bytes(self._folder / name, at) for name, at in offsets.items()}
                    tails = {name: tail[: later[name][2] - offsets[name]] for name, tail in tails.items()}
                    files |= {name: io.BytesIO(tail) for name, tail in tails.items() if tail}
                    yield files, Changes(sorted(self._sent.keys() - stamps.keys()), offsets)
                    self._sent = stamps
                    self._offsets |= {name: offsets[name] + len(tail) for name, tail in tails.items()}
                    return


def _record(stamps: dict[str, Stamp]) -> dict[str, Stamp]:
    """Returns the files that must agree with each other. A callback may write others at any time."""
    return {name: stamp for name, stamp in stamps.items() if name.startswith(_RECORD)}


def apply_snapshot(draft: Path, changes: Changes, folder: Path) -> None:
    """The driver's side. It moves what has arrived in `draft` into the job's folder, with the job's status last."""
    arrived = [*draft.glob("checkpoints/*"), *(path for path in draft.glob("*") if path.name != "checkpoints")]
    for path in sorted(arrived, key=lambda path: (path.name == "result.json", path.name == ".progress")):
        target = folder / path.relative_to(draft)
        if path.name in changes.offsets:
            with target.open("ab") as file, path.open("rb") as tail:
                file.truncate(changes.offsets[path.name])
                shutil.copyfileobj(tail, file)
        elif path.is_dir() and path.parent == draft:
            shutil.copytree(path, target, dirs_exist_ok=True)
        else:
            if path.name == "result.json" and (folder / APPENDED[0]).exists():
                store.flush(folder / APPENDED[0])
            with store.staged(target, durable=path.name not in _PASSING) as place:
                path.rename(place)
    for path in (inside(folder, name) for name in changes.removed):
        path.unlink(missing_ok=True)
        with suppress(OSError):
            os.removedirs(path.parent)  # those that are now empty, which the job's own folder never is
    shutil.rmtree(draft, ignore_errors=True)
