"""Calls a function in a copy of this process, so that whatever it changes in memory is undone."""

import os
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import wait
from typing import TypeVar

from pipeline.processes.client import death, result_in
from pipeline.processes.server import reply_of

T = TypeVar("T")


def in_fork(function: Callable[[], T]) -> T:
    ours, theirs = Pipe(duplex=False)
    if (pid := os.fork()) == 0:
        try:
            theirs.send_bytes(reply_of(function))
        finally:
            os._exit(0)
    with ours, theirs:  # a process that the fork has started may hold the pipe open, so its end proves nothing
        while not wait([ours], timeout=0.1):
            if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                if ours.poll():
                    return result_in(ours.recv_bytes())
                raise death(os.waitstatus_to_exitcode(ended[1]))
        reply = ours.recv_bytes()
    os.waitpid(pid, 0)
    return result_in(reply)
