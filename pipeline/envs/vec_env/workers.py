"""Where a vec env's groups run: in this process, each in a child of its own, or both."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from pipeline.envs.closing import CLOSE_SECONDS
from pipeline.envs.vec_env.group import EnvGroup, Info, StepArrays
from pipeline.errors import InputError, PipelineError, RunError
from pipeline.processes import Child, ForkServer
from pipeline.usercode import UserCode

_BUSY_SECONDS = 1e-3  # only where each process has a core to itself
MakeGroup = Callable[[Sequence[int]], EnvGroup]  # from a seed for each env


class Workers(Protocol):
    shares: list[range]  # the envs that each group holds

    def send(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> None:
        """Starts a method of `EnvGroup` on every group, each with its own arguments."""

    def receive(self) -> list[Any]: ...

    def step_into(self, actions: np.ndarray, arrays: StepArrays) -> dict[int, Info]:
        """Steps all the groups, as `EnvGroup.step_into` steps one."""

    def close(self) -> str | None:
        """Closes all the groups, and returns what went wrong, or None."""


class InProcess:
    def __init__(self, make: MakeGroup, seeds: Sequence[int]) -> None:
        self.group = make(seeds)
        self.shares = [range(len(seeds))]

    def step_into(self, actions: np.ndarray, arrays: StepArrays) -> dict[int, Info]:
        return self.group.step_into(actions, arrays)

    def send(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> None:
        self._method, self._arguments = method, arguments[0]

    def receive(self) -> list[Any]:
        return [getattr(self.group, self._method)(*self._arguments)]

    def close(self) -> str | None:
        return self.group.close()


class _Host:
    """The handler in a worker process. It builds its group on the first request."""

    def __init__(self, make: MakeGroup, code: UserCode, seeds: Sequence[int]) -> None:
        self.make, self.code, self.seeds = make, code, seeds
        self._until_exit = ExitStack()
        self.group: EnvGroup | None = None

    def __call__(self, method: str, *arguments: Any) -> Any:
        if self.group is None:
            # Or a worker that is woken takes its caller's core before the other workers have been asked.
            with suppress(AttributeError, OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            # A saved env names its class, which has to be imported as it was at launch, here as in the job's process.
            self._until_exit.enter_context(self.code.active(*self.code.sources))
            self.group = self.make(self.seeds)
        try:
            if method == "step_into":  # the caller's arrays are in another process
                actions, mask_size, *options = arguments
                masks = np.empty((len(actions), mask_size), bool) if mask_size else None
                arrays = StepArrays(self.group.new_batch(), np.empty(len(actions)), masks, *options)
                return arrays, self.group.step_into(actions, arrays)
            return getattr(self.group, method)(*arguments)
        except Exception:
            self.group.close()  # this process is about to be ended, and a simulator may hold a licence
            raise


class Subprocesses:
    def __init__(
        self, make: MakeGroup, code: UserCode, seeds: Sequence[int], shares: list[range], busy_seconds: float = 0
    ) -> None:
        self.shares = shares
        self._server = ForkServer(preload=["pipeline.envs.vec_env.env_list", __name__])
        hosts = (_Host(make, code, seeds[share.start : share.stop]) for share in shares)
        self.children = [Child(self._server.address, host, busy_seconds=busy_seconds) for host in hosts]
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

    def step_into(self, actions: np.ndarray, arrays: StepArrays) -> dict[int, Info]:
        self.start_step(actions, arrays)
        return self.finish_step(arrays)

    def start_step(self, actions: np.ndarray, arrays: StepArrays) -> None:
        options = 0 if arrays.masks is None else arrays.masks.shape[1], arrays.keeps_infos, arrays.keeps_final_masks
        self.send("step_into", [(actions[share.start : share.stop], *options) for share in self.shares])

    def finish_step(self, arrays: StepArrays) -> dict[int, Info]:
        infos: dict[int, Info] = {}
        for share, (filled, own) in zip(self.shares, self.receive(), strict=True):
            rows = slice(share.start, share.stop)
            arrays.rewards[rows] = filled.rewards
            for key, part in filled.batch.items():
                arrays.batch[key][rows] = part
            if arrays.masks is not None:
                arrays.masks[rows] = filled.masks
            infos |= {share[row]: info for row, info in own.items()}
        return infos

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


class InProcessAndSubprocesses:
    """Steps the first share of the envs in this process, which would otherwise wait and then compete for a core."""

    def __init__(self, make: MakeGroup, code: UserCode, seeds: Sequence[int], shares: list[range]) -> None:
        self.shares = shares
        self._others = Subprocesses(make, code, seeds, shares[1:], _BUSY_SECONDS)
        self._own = InProcess(make, seeds[: shares[0].stop])

    def send(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> None:
        self._others.send(method, arguments[1:])
        self._own.send(method, arguments)

    def receive(self) -> list[Any]:
        try:
            own = self._own.receive()
        finally:  # or the next request would get these answers
            others = self._others.receive()
        return own + others

    def step_into(self, actions: np.ndarray, arrays: StepArrays) -> dict[int, Info]:
        self._others.start_step(actions, arrays)
        return self._own.step_into(actions[: self.shares[0].stop], arrays) | self._others.finish_step(arrays)

    def close(self) -> str | None:
        own, others = self._own.close(), self._others.close()
        return own or others


def start_workers(
    make: MakeGroup, code: UserCode, seeds: Sequence[int], processes: int, counts_this_one: bool
) -> Workers:
    if not processes:
        return InProcess(make, seeds)
    shares = [range(*ends) for ends in pairwise(len(seeds) * index // processes for index in range(processes + 1))]
    return (InProcessAndSubprocesses if counts_this_one else Subprocesses)(make, code, seeds, shares)


def _closing_fault(child: Child, deadline: float) -> str | None:
    try:
        while child.ready(max(0, deadline - time.monotonic())):
            if isinstance(answer := child.answer(), str | None):  # others are to steps that nobody waited for
                return answer
    except PipelineError as error:
        return f"the env failed as it was closed: {error}."
    return f"the env's close() had not returned after {CLOSE_SECONDS:g} seconds, and its process was ended."
