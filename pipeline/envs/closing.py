"""Closes envs. A `close()` that raises or hangs is reported, and costs none of the work that went before."""

import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn

import gymnasium as gym

from pipeline.errors import describe
from pipeline.secrets import masked

CLOSE_SECONDS = 15.0


class _Overdue(BaseException):
    """Interrupts a `close()` that hangs. It is a `BaseException`, so no `except Exception` in the env catches it."""


def close_all(envs: Iterable[gym.Env]) -> str | None:
    """Closes the envs, and returns what went wrong, or None. If one hangs, the rest end with their process."""
    fault = None
    for env in envs:
        try:
            with _time_limit():
                env.close()
        except _Overdue:
            return f"the env's close() had not returned after {CLOSE_SECONDS:g} seconds, and was interrupted."
        except (Exception, SystemExit) as error:
            fault = masked(f"the env's close() raised {describe(error)}.")
    return fault


@contextmanager
def closing_quietly(env: gym.Env) -> Iterator[gym.Env]:
    """Closes the env on exit and ignores any fault in that, for an instance that is only being tried out."""
    try:
        yield env
    finally:
        close_all([env])


@contextmanager
def _time_limit() -> Iterator[None]:
    """Limits the block's time by a signal, since many simulators must be closed by the thread that opened them."""

    def interrupt(*_: object) -> NoReturn:
        raise _Overdue

    if threading.current_thread() is not threading.main_thread() or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield  # the alarm is not ours to use
        return
    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, CLOSE_SECONDS, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
