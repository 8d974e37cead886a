"""The fork server's own process, and the loop that its children run.

A client connects and passes one end of a socket pair; the server forks a child that answers on it. The
connection itself is the child's leash. The server writes the child's pid and later its exit code there, and
ends the child's whole process group when the client hangs up. When the server's owner goes, so does
everything else. A client that passes no socket names modules for the server to import instead.
"""

import ctypes
import faulthandler
import gc
import importlib
import os
import pickle
import select
import selectors
import shutil
import signal
import socket
import struct
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import cloudpickle

from pipeline.errors import PipelineError, RunError, describe
from pipeline.secrets import masked

NUMBER = struct.Struct("i")
GRACE_SECONDS = 7.0  # from SIGTERM to SIGKILL: time for a job to save
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


@dataclass
class _Group:
    leash: socket.socket
    kill_at: float | None = None


origin: str | None = None  # in a child: the address of its server


class _Server:
    def __init__(self, listener: socket.socket, owner: int) -> None:
        self.listener, self.owner = listener, owner
        self.groups: dict[int, _Group] = {}
        self.closing = False
        self.selector = selectors.PollSelector()
        self.wakeup, self.alarm = socket.socketpair()
        self.alarm.setblocking(False)
        signal.set_wakeup_fd(self.alarm.fileno())
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        self.selector.register(self.listener, selectors.EVENT_READ)
        self.selector.register(self.wakeup, selectors.EVENT_READ)

    def run(self) -> None:
        while self.groups or not self.closing:
            ending = any(group.kill_at for group in self.groups.values())
            for key, _ in self.selector.select(0.02 if ending else 0.25):
                if key.fileobj is self.wakeup:
                    self.closing |= signal.SIGTERM in self.wakeup.recv(4096)
                elif key.fileobj is self.listener:
                    self._fork()
                else:
                    self._end(key.data)
            self.closing |= os.getppid() != self.owner
            for pid in self.groups if self.closing else ():
                self._end(pid)
            self._reap()

    def _fork(self) -> None:
        leash, _ = self.listener.accept()
        try:
            message, channels, _, _ = socket.recv_fds(leash, 1024, 1)
        except OSError:  # the client has gone already
            message, channels = b"", []
        if not channels:
            leash.close()
            with suppress(Exception):  # a child that needs the module will say what is wrong with it
                _preload(message.decode().split())
            return
        (channel,), address = channels, self.listener.getsockname()
        if (pid := os.fork()) == 0:
            os.setpgid(0, 0)
            _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            leashes = [group.leash for group in self.groups.values()]
            for inherited in (leash, self.listener, self.wakeup, self.alarm, *leashes):
                inherited.close()
            _answer(Connection(channel), address)
        with suppress(OSError):
            os.setpgid(pid, pid)  # here too, so that the group exists before anyone signals it
        os.close(channel)
        self.groups[pid] = _Group(leash)
        self.selector.register(leash, selectors.EVENT_READ, pid)
        self._tell(pid, pid)

    def _tell(self, pid: int, number: int) -> None:
        with suppress(OSError):
            self.groups[pid].leash.sendall(NUMBER.pack(number))

    def _end(self, pid: int) -> None:
        group = self.groups[pid]
        if group.kill_at is None:
            group.kill_at = time.monotonic() + GRACE_SECONDS
            self.selector.unregister(group.leash)
            signal_group(pid, signal.SIGTERM)
            signal_group(pid, signal.SIGCONT)  # or one that is paused would not hear it

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                if pid in self.groups:
                    self._tell(pid, os.waitstatus_to_exitcode(status))
                    self._end(pid)
        for pid, group in list(self.groups.items()):
            if group.kill_at is None:
                continue
            overdue = time.monotonic() - group.kill_at
            if not signal_group(pid, signal.SIGKILL if overdue > 0 else 0) or overdue > GRACE_SECONDS:
                self.groups.pop(pid).leash.close()


def signal_group(pid: int, number: int) -> bool:
    """Sends a signal to a process group, and returns whether any process was left in it to receive the signal."""
    try:
        os.killpg(pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _prctl(option: int, value: int) -> None:
    """Calls `prctl`, which only Linux has. Elsewhere, if the server is killed, each client must end its own child."""
    if prctl := getattr(ctypes.CDLL(None), "prctl", None):
        prctl(option, int(value), 0, 0, 0)


def _answer(channel: Connection, address: str) -> NoReturn:
    """Runs a child: it receives a handler, and then calls it with each request until the client hangs up."""
    global origin
    try:
        with socket.fromfd(channel.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as raw:
            for stream, descriptor in enumerate(socket.recv_fds(raw, 1, 2)[1], start=1):
                os.dup2(descriptor, stream)
                os.close(descriptor)
        cwd, environment, sys.path[:], log, busy_seconds, pickled_handler = channel.recv()
        origin = address
        os.chdir(cwd)
        os.environ.update(environment)
        if log:
            with Path(log).open("ab") as file:
                os.dup2(file.fileno(), 1)
                os.dup2(file.fileno(), 2)
        faulthandler.enable()
        handler = cache(lambda: pickle.loads(pickled_handler))
        while True:
            request = channel.recv_bytes()
            channel.send_bytes(reply_of(lambda: handler()(*pickle.loads(request))))  # noqa: B023 (called at once)
            busy_wait(channel.fileno(), busy_seconds)
    except (EOFError, ConnectionError):
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def busy_wait(descriptor: int, seconds: float) -> None:
    """Spins until the descriptor is readable, or for `seconds`. Waking an idle core can take half a millisecond."""
    if seconds:
        poll, deadline = select.poll(), time.monotonic() + seconds
        poll.register(descriptor, select.POLLIN)
        while not poll.poll(0) and time.monotonic() < deadline:
            pass


def reply_of(call: Callable[[], Any]) -> bytes:
    """Makes the call, and returns a pickle of its result, or else of its error and traceback."""
    try:
        return cloudpickle.dumps((call(), None, None))
    except BaseException as error:  # sys.exit() in a user's env is a failure like any other
        ours = isinstance(error, PipelineError) and type(error).__module__ == PipelineError.__module__
        sent = error if ours else RunError(describe(error))
        return pickle.dumps((None, type(sent)(*map(masked, sent.args)), masked(traceback.format_exc())))
    finally:
        sys.stdout.flush()


def _preload(names: list[str]) -> None:
    gc.disable()  # imports make no garbage worth the search for it
    try:
        for name in names:
            importlib.import_module(name)
        gc.freeze()  # and children that never scan these objects go on sharing their pages
    finally:
        gc.enable()


def main(listener_fd: int, owner: int, preload: list[str]) -> NoReturn:
    listener = socket.socket(fileno=listener_fd)
    folder = Path(listener.getsockname()).parent
    try:
        _preload(preload)
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        _Server(listener, owner).run()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)
