"""What one command holds from start to end: a warm fork server, the terminal, and the stop signals."""

import os
import signal
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from threading import current_thread, main_thread
from typing import Any, TypeVar

from pipeline.console.terminal import Terminal
from pipeline.processes import ForkServer
from pipeline.tracking.settings import mlflow_settings

T = TypeVar("T")
PRELOAD = ("pipeline.training.job", "pipeline.checks.model", "pipeline.checks.probe")


@dataclass(frozen=True)
class Session:
    address: str  # of the fork server
    terminal: Terminal
    _undo: ExitStack
    started: float = field(default_factory=time.monotonic)

    def keep(self, resource: AbstractContextManager[T]) -> T:
        """Keeps a child, or any other context, open until the command ends."""
        return self._undo.enter_context(resource)

    def export(self, variables: Mapping[str, str]) -> None:
        """Sets environment variables for every child that starts from now on, until the command ends."""
        for name, value in variables.items():
            if name in os.environ:
                self._undo.callback(os.environ.update, {name: os.environ[name]})
            else:
                self._undo.callback(os.environ.pop, name, None)
            os.environ[name] = value


@contextmanager
def open_session(quiet: bool = False) -> Iterator[Session]:
    """The server imports torch on another core while the driver gets on with its own imports."""
    with _orderly_stop(), mlflow_settings(), ForkServer(PRELOAD) as server, ExitStack() as undo:
        yield Session(server.address, Terminal(quiet), undo)


@contextmanager
def _orderly_stop() -> Iterator[None]:
    """SIGTERM and SIGHUP unwind the stack as Ctrl-C does. A repeat does not cut the clean-up short."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    replaceable = (signal.SIG_DFL, signal.default_int_handler) if current_thread() is main_thread() else ()
    ours = {number: handler for number, handler in handlers.items() if handler in replaceable}

    def stop(number: int, _: Any) -> None:
        for each in ours:
            signal.signal(each, lambda *_: None)
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    for number in ours:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number, handler in ours.items():
            signal.signal(number, handler)
