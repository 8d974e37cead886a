"""Locks on folders, which end with their holder.

`flock` holds on one machine only, on some network disks. So a holder also keeps a lease: a file with its host's name
and the time, which it renews. Another machine takes the folder to be claimed until that time is `LEASE_SECONDS` old.
"""

import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.storage import store

LEASE_SECONDS, _RENEWAL_SECONDS = 30.0, 3.0
_LEASE = ".lease"


@contextmanager
def claim(folder: Path, waits: bool = True) -> Iterator[bool]:
    """Holds a folder's lock, or yields False if another process has it.

    With `waits`, it outlasts someone who only looks, and the lease of a process that has died on another machine.
    """
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(folder / ".lock").acquire(timeout=0.5 if waits else 0))
            lease = _foreign_lease(folder)
            while waits and lease and lease == _foreign_lease(folder):
                time.sleep(0.1)
            is_ours = not _foreign_lease(folder)
            if is_ours:
                held.enter_context(_leased(folder))
        except (Timeout, FileExistsError):
            is_ours = False
        yield is_ours


def is_claimed(folder: Path) -> bool:
    if not (folder / ".lock").exists():
        return False
    try:
        with FileLock(folder / ".lock", timeout=0):
            return bool(_foreign_lease(folder))
    except OSError:  # a Timeout, or another user's folder
        return True


def _foreign_lease(folder: Path) -> bytes | None:
    """Returns the lease if it is another machine's, and has not run out."""
    with suppress(FileNotFoundError, ValueError):
        renewed, host = (lease := store.read_bytes(folder / _LEASE)).decode().split(maxsplit=1)
        return lease if host != socket.gethostname() and abs(time.time() - float(renewed)) < LEASE_SECONDS else None
    return None


@contextmanager
def _leased(folder: Path) -> Iterator[None]:
    """Raises `FileExistsError` if another machine has just made a lease. The folder may be renamed in the meantime."""

    def write(flags: int) -> None:
        with os.fdopen(os.open(_LEASE, os.O_WRONLY | flags, 0o666, dir_fd=place), "wb") as file:
            file.write(f"{time.time():.1f} {socket.gethostname()}".encode())

    def renew() -> None:
        while not released.wait(_RENEWAL_SECONDS):
            with suppress(OSError):
                write(0)

    with suppress(FileNotFoundError):
        if (folder / _LEASE).exists() and not _foreign_lease(folder):
            (folder / _LEASE).unlink()
    place, released = os.open(folder, os.O_RDONLY), threading.Event()
    with ExitStack() as undo:
        undo.callback(os.close, place)
        write(os.O_CREAT | os.O_EXCL)
        (renewing := threading.Thread(target=renew, name="lease", daemon=True)).start()
        try:
            yield
        finally:
            released.set()
            renewing.join()
            with suppress(OSError):
                os.unlink(_LEASE, dir_fd=place)


@contextmanager
def lock_contents(folder: Path, is_shared: bool) -> Iterator[bool]:
    """Holds a lock that readers share and a remover holds alone, or yields False if the other side has it.

    The lock is on the folder itself, so a reader needs no right to write there.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        is_ours = True
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if is_shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except OSError as error:  # some network disks cannot lock a folder, which must not stop the command
            is_ours = not isinstance(error, BlockingIOError)
        yield is_ours
    finally:
        os.close(descriptor)
