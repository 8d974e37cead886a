"""Where a vec env's groups run: in this process, or each in a child of its own."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import numpy as np

from pipeline.envs.closing import CLOSE_SECONDS
from pipeline.envs.group import EnvGroup
from pipeline.errors import InputError, PipelineError, RunError
from pipeline.processes import Child, ForkServer

MakeGroup = Callable[[Sequence[int]], EnvGroup]  # from a seed for each env


class Workers(Protocol):
    shares: list[range]  # the envs that each group holds

    def send(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> None:
        """Starts a method of `EnvGroup` on every group, each with its own arguments."""

    def receive(self) -> list[Any]: ...

    def close(self) -> str | None:
        """What went wrong, if anything."""


class InProcess:
    def __init__(self, make: MakeGroup, seeds: Sequence[int]) -> None:
        self.group = make(seeds)
        self.shares = [range(len(seeds))]

    def send(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> None:
        self._method, self._arguments = method, arguments[0]

    def receive(self) -> list[Any]:
        return [getattr(self.group, self._method)(*self._arguments)]

    def close(self) -> str | None:
        return self.group.close()


class _Host:
    """The handler in a worker process. It builds its group on the first request."""

    def __init__(self, make: MakeGroup, seeds: Sequence[int]) -> None:
        self.make, self.seeds = make, seeds
        self.group: EnvGroup | None = None

    def __call__(self, method: str, *arguments: Any) -> Any:
        if self.group is None:
            # Or a worker that is woken takes its caller's core before the other workers have been asked.
            with suppress(AttributeError, OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            self.group = self.make(self.seeds)
        try:
            if method == "step_into":  # the caller's arrays are in another process
                batch, rewards = self.group.new_batch(), np.empty(len(self.seeds))
                return batch, rewards, self.group.step_into(arguments[0], batch, rewards)
            return getattr(self.group, method)(*arguments)
        except Exception:
            self.group.close()  # this process is about to be ended, and a simulator may hold a licence
            raise


class Subprocesses:
    def __init__(self, make: MakeGroup, seeds: Sequence[int], count: int) -> None:
        bounds = [len(seeds) * index // count for index in range(count + 1)]
        self.shares = [range(bounds[index], bounds[index + 1]) for index in range(count)]
        self._server = ForkServer(preload=["pipeline.envs.env_list", __name__])
        self.children = [Child(self._server.address, _Host(make, seeds[s.start : s.stop])) for s in self.shares]
        self._closed = False

    def send(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> None:
        if self._closed:
            raise RunError("this vec env is closed, by close() or because one of its workers failed")
        for child, own in zip(self.children, arguments, strict=True):
            child.ask(method, *own)

    def receive(self) -> list[Any]:
        answers = []
        for index, child in enumerate(self.children):
            try:
                answers.append(child.answer())
            except PipelineError as error:
                self._stop()
                if isinstance(error, InputError):
                    raise
                raise RunError(f"env worker {index} failed: {error}{error.__cause__ or ''}".rstrip()) from None
        return answers

    def close(self) -> str | None:
        if self._closed:
            return None
        self.send("close", [()] * len(self.children))
        deadline = time.monotonic() + CLOSE_SECONDS + 2
        faults = [_closing_fault(child, deadline) for child in self.children]
        self._stop()
        return next(filter(None, faults), None)

    def _stop(self) -> None:
        self._closed = True
        self._server.close()
        for child in self.children:
            child.close()


def _closing_fault(child: Child, deadline: float) -> str | None:
    try:
        while child.ready(max(0, deadline - time.monotonic())):
            if isinstance(answer := child.answer(), str | None):  # others are to steps that nobody waited for
                return answer
    except PipelineError as error:
        return f"the env failed as it was closed: {error}."
    return f"the env's close() had not returned after {CLOSE_SECONDS:g} seconds, and its process was ended."
