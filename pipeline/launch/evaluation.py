"""Has selection's episodes played in submitit's jobs, so that a login node does not play them.

Selection goes in rounds, and a wait in the queue for each would add up. So a few workers are launched once, and answer
the requests that the driver leaves as files, for as long as it holds the lock on their folder.
"""

import itertools
import os
import pickle
import shutil
import subprocess
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pipeline.config.hydra.launcher import LauncherConfig
from pipeline.errors import PipelineError, RunError
from pipeline.evaluation.pool import evaluation_pool
from pipeline.evaluation.score_cache import Request
from pipeline.launch import slurm_queue
from pipeline.launch.hydra_launcher import launch_on_nodes
from pipeline.launch.session import Session
from pipeline.launch.supervision import server_on_node
from pipeline.processes import Child
from pipeline.records import Job
from pipeline.spec import Task
from pipeline.storage import locks, store

_POLL_SECONDS, _LOOK_SECONDS, _CLOSE_SECONDS = 0.1, 10.0, 30.0


class NodeWorkers(ExitStack):
    """Call it with requests to have them played. It launches `count` workers when an episode is first needed."""

    def __init__(
        self,
        config: LauncherConfig,
        sweep: Path,
        session: Session,
        count: int,
        tasks: Sequence[Task],
        timeout: float | None,
    ) -> None:
        super().__init__()
        self._place, self._is_slurm = sweep / ".submitit" / f"selection-{uuid.uuid4().hex[:8]}", config.kind.is_remote
        self._config, self._session = replace(config, callbacks={}).logging_in(self._place), session
        exclusive = [task for task in tasks if task.instances == "one"][:1]
        self._work = partial(_serve, tasks=exclusive, cores=config.cpus_per_task, timeout=timeout)
        self._count, self._folder = count, self._place / "requests"
        self._numbers, self._next_look = itertools.count(), 0.0
        self._child: Child | None = None

    def __call__(self, requests: Iterable[Request]) -> Iterator[tuple[Request, Any]]:
        waiting = {f"{next(self._numbers):07}": request for request in requests}
        if waiting and not self._child:
            self._start()
        for name, request in waiting.items():
            _write(self._folder / f"{name}.request", request)
        while waiting:
            time.sleep(_POLL_SECONDS)
            self._require_workers()
            for name in sorted(_names(self._folder, ".answer") & waiting.keys()):
                yield waiting.pop(name), pickle.loads(store.read_bytes(self._folder / f"{name}.answer"))

    def _start(self) -> None:
        self._folder.mkdir(parents=True)
        self.callback(self._stop)
        self.enter_context(locks.claim(self._folder))
        self._child = Child(self._session.address, launch_on_nodes, self._place / "launcher.log")
        self._child.ask(self._config, [self._folder] * self._count, self._work)

    def _slurm_ids(self) -> set[str]:
        return {file.parent.name for file in self._place.glob("*/*_submitted.pkl") if self._is_slurm}

    def _require_workers(self) -> None:
        assert self._child is not None
        fault = None
        if len(ids := self._slurm_ids()) == self._count:  # a lost one then leaves its requests to the others
            if time.monotonic() >= self._next_look:
                if not self._next_look:
                    self._session.terminal.say(f"Slurm has the selection, as {slurm_queue.arrays(ids)}", "dim")
                self._next_look = time.monotonic() + _LOOK_SECONDS
                with suppress(RunError):  # it will be asked again
                    fault = None if ids & slurm_queue.queue() else "they were cancelled or lost"
        elif self._child.ready(0):
            fault = "the launcher exited"
            try:
                self._child.answer()
            except PipelineError as error:
                fault = str(error).strip().splitlines()[0].rstrip(".")
        if fault:
            raise RunError(
                f"the jobs that play the selection's episodes failed: {fault}. See {store.shown(self._place)}."
            )

    def _stop(self) -> None:
        """The lock has just been released, on which each worker closes its envs and ends."""
        if ids := self._slurm_ids():
            with suppress(OSError, subprocess.SubprocessError):
                subprocess.run(["scancel", "--state=PENDING", *ids], capture_output=True, timeout=_CLOSE_SECONDS)
        if self._child:
            with self._child, suppress(PipelineError):
                self._child.ready(0 if self._is_slurm else _CLOSE_SECONDS)
        shutil.rmtree(self._folder, ignore_errors=True)


def _serve(place: Job, tasks: Sequence[Task], cores: int, timeout: float | None) -> None:
    """Answers requests on a node. A request's claim ends with its worker, and another then takes it."""
    folder, held = place.folder, dict[int, tuple[str, ExitStack]]()

    def unanswered() -> Iterator[Request]:
        for name in sorted(_names(folder, ".request") - _names(folder, ".answer")):
            if not locks.is_claimed(folder):
                return
            (folder / name).mkdir(exist_ok=True)
            with ExitStack() as claim:
                is_ours = claim.enter_context(locks.claim(folder / name, waits=False))
                if is_ours and not (folder / f"{name}.answer").exists():
                    request = pickle.loads(store.read_bytes(folder / f"{name}.request"))
                    held[id(request)] = name, claim.pop_all()
                    yield request

    with (
        server_on_node() as server,
        evaluation_pool(server.address, tasks, cores, timeout) as pool,
        suppress(FileNotFoundError),  # the driver has removed the folder
    ):
        while locks.is_claimed(folder):
            for request, answer in pool.map(unanswered()):
                name, claim = held.pop(id(request))
                with claim:
                    _write(folder / f"{name}.answer", answer)
            time.sleep(_POLL_SECONDS)


def _names(folder: Path, suffix: str) -> set[str]:
    return {name.removesuffix(suffix) for name in os.listdir(folder) if name.endswith(suffix) and name[0].isdigit()}  # noqa: PTH208


def _write(file: Path, value: Any) -> None:
    with store.staged(file, durable=False) as draft:
        draft.write_bytes(pickle.dumps(value))
