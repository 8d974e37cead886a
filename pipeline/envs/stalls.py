"""Notices a call to an env that does not return. A thread looks at the stack now and then, so steps cost no more."""

import gc
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, TypeVar

from pipeline.storage import store

F = TypeVar("F", bound=Callable[..., Any])
STALL_SECONDS = 20.0
_LOOK_SECONDS = 1.0
_FILE = "PIPELINE_STALL_FILE"  # a variable, so that it reaches every process that runs an env for the job
_calls: dict[CodeType, str] = {}
_watching: set[int] = set()  # by process id, since a fork has only its main thread


@contextmanager
def stalls_reported_in(file: Path) -> Iterator[None]:
    """Within the block, reports a stalled env in `file`, and prints its stack to the standard error."""
    os.environ[_FILE] = str(file)
    try:
        yield
    finally:
        del os.environ[_FILE]


def watched(name: str) -> Callable[[F], F]:
    """Marks a function that calls the env, so that a stall in it is noticed. The report calls it `name`."""

    def mark(function: F) -> F:
        _calls[function.__code__] = name
        return function

    return mark


def watch_for_stalls() -> None:
    if _FILE in os.environ and os.getpid() not in _watching:
        _watching.add(os.getpid())
        threading.Thread(target=_watch, args=(threading.get_ident(),), daemon=True).start()


def _watch(thread: int) -> None:
    """Watches a thread for stalls. It counts its own looks, not the clock, so a suspended process has not stalled."""
    limit = STALL_SECONDS
    while True:
        time.sleep(_LOOK_SECONDS)
        call, seconds = _current_call(thread), 0.0
        while call is not None and _current_call(thread) is call:
            if seconds >= limit and (file := os.environ.get(_FILE)):
                message = f"the env has not returned from {_calls[call.f_code]} for {seconds:,.0f} s"
                if seconds < limit + _LOOK_SECONDS:
                    stack = "".join(traceback.format_stack(sys._current_frames()[thread]))
                    print(f"Stalled: {message}. It is here:\n{stack}", file=sys.stderr, flush=True)
                with suppress(OSError):
                    store.write_text(Path(file), message, durable=False)
            time.sleep(_LOOK_SECONDS)
            seconds += _LOOK_SECONDS
        if seconds >= limit and (file := os.environ.get(_FILE)):
            Path(file).unlink(missing_ok=True)
        limit = max(limit, 3 * seconds)  # a call that long is only slow


def _current_call(thread: int) -> FrameType | None:
    """In Python 3.11, a collection while another thread's frames are being read can crash the process."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        frame = sys._current_frames().get(thread)
        while frame is not None and frame.f_code not in _calls:
            frame = frame.f_back
        return frame
    finally:
        if was_collecting:
            gc.enable()
