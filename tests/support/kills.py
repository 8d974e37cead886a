"""Kills a command at a chosen moment."""

import itertools
import os
import signal
import sys
from contextlib import nullcontext
from types import SimpleNamespace

from pipeline.processes import Child, ChildDied


def run_until_killed(server, words, renames):
    """Runs a command, and sends it SIGKILL when it is about to make its rename number `renames`, counting from 0.

    Every file that a command stores ends with a rename. Returns whether the command was killed before its end.
    """
    with Child(server.address, _run, log=os.devnull) as child:
        child.ask(server.address, [str(word) for word in words], renames)
        try:
            child.answer()
        except ChildDied:
            return True
    return False


def _run(address, words, renames):
    from pipeline.cli import main
    from pipeline.launch import session

    def count(event, _):
        if event == "os.rename" and next(counter) == renames:
            os.kill(os.getpid(), signal.SIGKILL)

    counter = itertools.count()
    session.ForkServer = lambda _: nullcontext(SimpleNamespace(address=address))
    sys.addaudithook(count)
    return main(words)
