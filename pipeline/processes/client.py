"""Starts a fork server, and talks to the children that it forks."""

import json
import os
import pickle
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import cloudpickle

from pipeline.errors import RunError
from pipeline.processes import server
from pipeline.processes.server import NUMBER, busy_wait, signal_group

_BOOTSTRAP = (
    "import json, sys; sys.path[:], *arguments = json.loads(sys.argv.pop());"
    "from pipeline.processes.server import main; main(*arguments)"
)
# One thread each, or parallel jobs fight over the cores; one hash seed, or the order of a set varies by run.
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_ENVIRONMENT = dict.fromkeys(_THREADS, "1") | {
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",  # or macOS aborts a fork when it first uses a system framework
}
_LONGEST_SOCKET_FOLDER = 70  # bytes, which leaves room within the 104 that macOS allows a socket's path
_LONGEST_WAIT = 2_147_483  # seconds, since poll takes milliseconds as a C int


class ChildDied(RunError):
    """A child process ended without an answer."""


class NoAnswer(RunError):
    """A child process took too long."""


class RemoteTraceback(Exception):
    """The cause attached to an error from a child, so that Python prints where it was raised."""


class ForkServer(AbstractContextManager["ForkServer"]):
    """Imports `preload` once, in the background. Any process that knows `address` can then start a `Child`.

    The server and all its children end when it is closed, or when the process that made it dies.
    """

    def __init__(self, preload: Sequence[str] = ()) -> None:
        short_enough = len(tempfile.gettempdirb()) <= _LONGEST_SOCKET_FOLDER
        folder = tempfile.mkdtemp(prefix="pipeline-", dir=None if short_enough else "/tmp")
        self.address = f"{folder}/fork"
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self.address)
            listener.listen(socket.SOMAXCONN)
            arguments = json.dumps([_import_path(), listener.fileno(), os.getpid(), list(preload)])
            process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, arguments],
                pass_fds=[listener.fileno()],
                stdin=subprocess.DEVNULL,
                env=os.environ | _ENVIRONMENT,
                start_new_session=True,  # Ctrl-C reaches only the owner, which stops things in order
            )
        self.close = weakref.finalize(self, _stop_server, process, folder, os.getpid())

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def nearest_server(preload: Sequence[str]) -> Iterator[str]:
    """Yields the address of the warm server that forked this process or, if there is none, of a new server."""
    if server.origin:
        yield server.origin
    else:
        with ForkServer(preload) as new:
            yield new.address


def preload(address: str, *modules: str) -> None:
    """Asks the server to import more modules, for the children that it forks from now on."""
    with socket.socket(socket.AF_UNIX) as connection, suppress(OSError):
        connection.connect(address)
        connection.sendall(" ".join(modules).encode())


def _stop_server(process: subprocess.Popen, folder: str, owner: int) -> None:
    if os.getpid() == owner:
        process.terminate()
        process.wait()
        shutil.rmtree(folder, ignore_errors=True)


def _import_path() -> list[str]:
    return [str(Path(entry).absolute()) for entry in sys.path]


class Child(AbstractContextManager["Child"]):
    """A process that answers each `ask(*arguments)` with `handler(*arguments)`.

    Its output goes to `log`, or else where this process's goes, which in a job has its secrets masked.
    Each side waits for the other for `busy_seconds` before it sleeps.
    """

    def __init__(
        self, address: str, handler: Callable[..., Any], log: Path | str | None = None, busy_seconds: float = 0
    ) -> None:
        self._busy_seconds, pickled = busy_seconds, cloudpickle.dumps(handler)
        greeting = (str(Path.cwd()), os.environ | _ENVIRONMENT, _import_path(), log, busy_seconds, pickled)
        ours, theirs = socket.socketpair()
        socket.send_fds(ours, [b"!"], [1, 2])
        self._channel = Connection(ours.detach())
        self._leash = socket.socket(socket.AF_UNIX)
        self.pid: int | None = None
        with theirs, suppress(OSError):  # a server that has gone shows as a death, at the first answer
            self._leash.connect(address)
            socket.send_fds(self._leash, [b"!"], [theirs.fileno()])
            self.pid = self._read_number()  # before `theirs` is closed, since macOS may drop one that is in flight
        self.ends = self._channel, self._leash  # one of them becomes readable when `answer` would not block
        self._poll = select.poll()
        for end in self.ends:
            self._poll.register(end, select.POLLIN)
        self._send(pickle.dumps(greeting))

    def ask(self, *arguments: Any) -> None:
        self._send(cloudpickle.dumps(arguments))

    def ready(self, timeout: float | None = None) -> bool:
        return bool(self._poll.poll(None if timeout is None else min(timeout, _LONGEST_WAIT) * 1000))

    def answer(self) -> Any:
        """Waits for the handler's result and returns it. Raises the error that the handler raised, or `ChildDied`."""
        busy_wait(self._channel.fileno(), self._busy_seconds)
        if self._channel.fileno() not in dict(self._poll.poll()):
            raise self._death()
        try:
            reply = self._channel.recv_bytes()
        except (EOFError, OSError):
            raise self._death() from None
        return result_in(reply)

    def call(self, *arguments: Any, timeout: float | None = None) -> Any:
        self.ask(*arguments)
        if not self.ready(timeout):
            raise NoAnswer(f"it gave no answer in {timeout:.0f} seconds")
        return self.answer()

    def hang_up(self) -> None:
        """Asks the server to end the child and every process in its group, without waiting."""
        with suppress(OSError):
            self._channel.close()
            self._leash.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Hangs up, and waits until the child and every process in its group have ended."""
        self.hang_up()
        with self._leash, suppress(OSError):
            while self._leash.recv(64):
                pass

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, message: bytes) -> None:
        with suppress(ConnectionError):  # `answer` reports why
            self._channel.send_bytes(message)

    def _read_number(self) -> int | None:
        try:
            return NUMBER.unpack(self._leash.recv(NUMBER.size, socket.MSG_WAITALL))[0]
        except Exception:
            return None

    def _death(self) -> ChildDied:
        code = self._read_number()
        if code is None:
            if self.pid:
                signal_group(self.pid, signal.SIGKILL)
            return ChildDied("the process lost its fork server, which was killed or could not start")
        return death(code)


def result_in(reply: bytes) -> Any:
    result, error, trace = pickle.loads(reply)
    if error is not None:
        raise error from RemoteTraceback(f"\n{trace}")
    return result


def death(code: int) -> ChildDied:
    if code >= 0:
        return ChildDied(f"the process exited with status {code} before it had finished")
    name = signal.Signals(-code).name if -code in set(signal.Signals) else f"signal {-code}"
    meaning = "often a lack of memory" if -code == signal.SIGKILL else signal.strsignal(-code)
    return ChildDied(f"the process was killed by {name} ({meaning})")


def ready_among(children: Collection[Child], timeout: float) -> list[Child]:
    """Waits up to `timeout` seconds for an answer, and returns the children whose `answer` would not block."""
    ready = wait([end for child in children for end in child.ends], min(timeout, _LONGEST_WAIT))
    return [child for child in children if any(end in ready for end in child.ends)]
