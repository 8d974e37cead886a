"""Spreads requests over children, so that a request that fails or kills its child costs only itself."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any, TypeVar

from pipeline.errors import PipelineError, RunError
from pipeline.processes.client import Child, ready_among

Request = TypeVar("Request")
_TELL_SECONDS = 20


class Pool(AbstractContextManager["Pool"]):
    """Up to `size` children that each keep a copy of `handler`. They start when they are first needed.

    A request that takes more than `timeout` seconds fails.
    """

    def __init__(self, address: str, handler: Callable[[Any], Any], size: int, timeout: float | None = None) -> None:
        self._address, self._handler, self.size = address, handler, size
        self._idle: list[Child] = []
        self._timeout = timeout or math.inf
        self._busy: dict[Child, tuple[Any, float]] = {}  # each request, with its deadline

    def map(self, requests: Iterable[Request]) -> Iterator[tuple[Request, Any]]:
        """Yields each request with its result, or with its `PipelineError`, in the order they finish."""
        for request in requests:
            if len(self._busy) == self.size:
                yield self._next_answer()
            child = self._idle.pop() if self._idle else Child(self._address, self._handler, os.devnull)
            self._busy[child] = request, time.monotonic() + self._timeout
            child.ask(request)
        while self._busy:
            yield self._next_answer()

    def _next_answer(self) -> tuple[Any, Any]:
        oldest, (_, deadline) = next(iter(self._busy.items()))
        ready = ready_among(self._busy, deadline - time.monotonic())
        child = ready[0] if ready else oldest
        request, _ = self._busy.pop(child)
        try:
            if not ready:
                raise RunError(f"it gave no answer in {self._timeout:g} seconds. Raise train.timeout, if it is slow.")
            result = child.answer()
        except PipelineError as error:
            child.close()  # whatever state the failure left behind goes with it
            return request, error
        self._idle.append(child)
        return request, result

    def tell_idle(self, request: Any) -> None:
        """Sends the request to each idle child, and discards the answers."""
        for child in self._idle:
            child.ask(request)
        for child in self._idle:
            with suppress(PipelineError):
                if child.ready(_TELL_SECONDS):
                    child.answer()

    def __exit__(self, *_: object) -> None:
        for child in (*self._idle, *self._busy):
            child.close()
