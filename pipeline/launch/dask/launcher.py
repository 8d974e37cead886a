"""The `Launcher` that hands jobs and requests to Dask, once it has found the workers that can run them."""

import math
import pickle
import sys
import time
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client, Future

from pipeline.config.hydra.launcher import LauncherConfig
from pipeline.errors import PipelineError, RunError, Warn, describe
from pipeline.evaluation.score_cache import Answer, Evaluate, Request
from pipeline.launch.callbacks import around_job
from pipeline.launch.capacity import Capacity, usable_cores
from pipeline.launch.dask.cluster import connected, workers_of
from pipeline.launch.dask.exchange import Exchange
from pipeline.launch.dask.inputs import Inputs
from pipeline.launch.dask.needs import Needs
from pipeline.launch.dask.worker import Order
from pipeline.launch.runner import Ended, Launcher
from pipeline.launch.session import Session
from pipeline.launch.slurm_queue import SlurmQueue
from pipeline.launch.supervision import supervise_here
from pipeline.processes.server import GRACE_SECONDS
from pipeline.records import Job
from pipeline.spec import Task

_POLL_SECONDS, _LOOK_SECONDS, _RETRIES = 0.25, 2.0, 3
_JOBS_READ_A_SECOND, _SNAPSHOTS_A_SECOND = 50, 20
_SWITCH_SECONDS = 0.0002  # with Python's 5 ms, every file operation would wait that long for the mirror's thread


class NoFitWorker(RunError):
    """The cluster has workers, and each lacks something that a task needs."""


def _submit(client: Client, name: str, arguments: tuple[Any, ...], **options: Any) -> Future:
    """Submits a function of `worker`. Only the worker imports this package, so one that lacks it can be named."""

    def call(pickled: bytes) -> bytes:
        import pickle
        from importlib import import_module

        return pickle.dumps(getattr(import_module("pipeline.launch.dask.worker"), name)(*pickle.loads(pickled)))

    return client.submit(call, pickle.dumps(arguments), **options)


class Workers:
    """Follows the cluster's workers, and has each vetted once for each kind of work."""

    def __init__(self, client: Client, warn: Warn) -> None:
        self._client, self._warn = client, warn
        self._known: dict[str, dict[str, Any]] = {}
        self._vetting: dict[tuple[str, str], Future] = {}  # by resource and address, as is the next
        self._faults: dict[tuple[str, str], str] = {}
        self._is_waiting: dict[str, bool] = {}  # by resource, unless the first workers that were seen all lacked it
        self._next_look = 0.0

    def slots_for(self, needs: Needs) -> int:
        """Returns how many such tasks can run at once. It raises if the cluster starts with only unfit workers."""
        resource = needs.resource
        for key in [key for key, future in self._vetting.items() if future.done()]:
            self._conclude(key, self._vetting.pop(key))
        if time.monotonic() >= self._next_look:
            self._look()
        for address, worker in self._known.items():
            if resource not in worker["resources"] and (key := (resource, address)) not in self._faults | self._vetting:
                self._vetting[key] = _submit(self._client, "vet", (needs,), workers=[address], pure=False, priority=1)
        slots = sum(worker["nthreads"] for worker in self._known.values() if resource in worker["resources"])
        if slots:
            self._is_waiting[resource] = False
        elif all((resource, address) in self._faults for address in self._known):
            if self._known and resource not in self._is_waiting:
                raise NoFitWorker(f"no Dask worker can run it. {self._faults[resource, min(self._known)]}")
            if not self._is_waiting.get(resource):
                self._warn("the Dask cluster has no worker for these jobs. The sweep waits for one to join.")
            self._is_waiting[resource] = True
        return slots

    def _look(self) -> None:
        self._known, self._next_look = workers_of(self._client), time.monotonic() + _LOOK_SECONDS
        self._vetting = {key: future for key, future in self._vetting.items() if key[1] in self._known}
        self._faults = {key: fault for key, fault in self._faults.items() if key[1] in self._known}

    def _conclude(self, key: tuple[str, str], future: Future) -> None:
        try:
            faults = pickle.loads(future.result())
        except Exception as error:
            faults = [f"it cannot load rl-pipeline: {describe(error).rstrip('.')}"]
        if not faults and key[1] in self._known:
            self._known[key[1]]["resources"] |= {key[0]: 1}
        elif key[1] in self._known:
            self._faults[key] = f"The Dask worker {self._known[key[1]]['name']} is left out: {'; '.join(faults)}."
            self._warn(f"t{self._faults[key][1:]}")


class DaskLauncher(Launcher):
    """It submits only as many tasks as there are slots, so a worker that joins late gets the next."""

    def __init__(
        self, config: LauncherConfig, capacity: Capacity, folder: Path, session: Session, slurm: SlurmQueue
    ) -> None:
        self._config, self._capacity, self._session = config, capacity, session
        self._address = config.settings["address"]
        self._client = session.keep(connected(self._address, capacity.at_once()))
        session.keep(ExitStack()).callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._inputs, self._workers = Inputs(config, session.address), Workers(self._client, session.terminal.warn)
        self._exchange = Exchange(self._client, self._order_for, session.terminal.warn)
        self._pending: deque[Job | Request] = deque()
        self._running: dict[str, Future] = {}
        self._needs: dict[str, Needs] = {}  # of the running tasks
        self._stranded: set[str] = set()  # the tasks that no worker had at the last look
        self._cores, self._next_look = 1, 0.0
        self._timeout: float | None = None

    def submit(self, jobs: Sequence[Job]) -> str:
        self._pending += jobs
        at_once = max(1, min(self._capacity.at_once(), len(jobs)))
        self._cores = 1 if self._address else max(1, usable_cores() // at_once)
        return f" on the Dask cluster at {self._address}" if self._address else f", {at_once} at a time through Dask"

    def is_busy(self) -> bool:
        return bool(self._pending or self._running)

    def poll(self) -> list[Ended]:
        """Returns less often with many jobs, since the runner then reads the progress of each."""
        ended, deadline = self._step(), time.monotonic() + len(self._running) / _JOBS_READ_A_SECOND
        while self.is_busy() and time.monotonic() < deadline:
            ended += self._step()
        no_result = PipelineError("its Dask task ended, and the job has no result")
        return [([job], outcome or no_result) for job, outcome in ended]

    def _step(self) -> list[tuple[Any, Any]]:
        """Submits what there is room for, and answers the workers. Returns each ended item with its outcome."""
        if self._client.status not in ("running", "connecting"):
            raise RunError(f"the Dask scheduler at {self._address} has gone.")
        if time.monotonic() >= self._next_look and self._running:
            self._resubmit_stranded()
        ended, has_room = list[tuple[Any, Any]](), True
        while self._pending and has_room:
            try:
                has_room = self._start(self._pending[0])
            except NoFitWorker as error:
                if not isinstance(self._pending[0], Job):
                    raise
                ended.append((self._pending.popleft(), error))
            except PipelineError as error:  # its own code or its agent cannot be loaded
                ended.append((self._pending.popleft(), error))
        self._exchange.serve(_POLL_SECONDS if self._running else 0.05, until=self._done)
        return ended + [self._end(key) for key in self._done()]

    def _resubmit_stranded(self) -> None:
        """A task whose worker is lost may need one that joins later. Dask does not notice when that has been vetted."""
        assigned = {key for keys in self._client.processing().values() for key in keys}
        stranded = {key for key, future in self._running.items() if key not in assigned and not future.done()}
        for key in stranded:
            if self._workers.slots_for(self._needs[key]) and key in self._stranded:
                self._running.pop(key).cancel()
                attempt = self._exchange.attempts.pop(key, None)
                new = self._submit_task(self._exchange.forget(key), self._needs.pop(key))
                self._exchange.attempts |= {new: attempt} if attempt else {}
        self._stranded, self._next_look = stranded, time.monotonic() + _LOOK_SECONDS

    def _done(self) -> list[str]:
        return [key for key, future in self._running.items() if future.done()]

    def _start(self, item: Job | Request) -> bool:
        """Submits the first pending item, and returns False if there is no room for it."""
        is_alone = any(map(_has_one_instance, [item, *self._exchange.items.values()]))
        slots = self._workers.slots_for(needs := self._inputs.needs(item))
        if len(self._running) >= min(slots, 1 if is_alone else self._capacity.n_jobs or math.inf):
            return False
        self._submit_task(self._pending.popleft(), needs)
        return True

    def _submit_task(self, item: Job | Request, needs: Needs) -> str:
        key = f"{'job' if isinstance(item, Job) else 'episodes'}-{uuid.uuid4().hex}"
        options = {"key": key, "resources": {needs.resource: 1}, "retries": _RETRIES}
        self._exchange.items[key], self._needs[key] = item, needs
        self._running[key] = _submit(self._client, "run", (self._exchange.inbox.name, key), **options)
        return key

    def _order_for(self, item: Job | Request) -> Order | None:
        work = None
        if isinstance(item, Job):
            if item.is_ended_or_paused:
                return None
            item.reopen()
            work = partial(supervise_here, cores=max(self._cores, item.spec.workers))
            work = partial(around_job, self._config.callbacks, work=work) if self._config.callbacks else work
        server = None if self._address else self._session.address
        quiet = min(GRACE_SECONDS / 2, len(self._running) / _SNAPSHOTS_A_SECOND)
        return Order(item, self._inputs.workspace(item), work, self._timeout, server, quiet)

    def _end(self, key: str) -> tuple[Any, Answer | None]:
        item, future, _ = self._exchange.forget(key), self._running.pop(key), self._needs.pop(key)
        try:
            return item, pickle.loads(future.result())
        except Exception as error:
            fault = RunError(f"Dask could not run its task: {describe(error)}")
            if future.cancelled() or not isinstance(item, Job):  # an agent must not lose a selection for this
                raise fault from None
            return item, fault

    def cancel(self) -> None:
        """Each job is told to stop, and has a moment to save its state and send that back."""
        self._pending.clear()
        attempts = self._exchange.attempts.copy()
        for attempt in attempts.values():
            attempt.goes_on = False
        jobs = [self._running[key] for key in attempts if isinstance(self._exchange.items[key], Job)]
        if self._running and self._client.status == "running":
            self._exchange.serve(2 * GRACE_SECONDS, until=lambda: all(future.done() for future in jobs))
            self._client.cancel(list(self._running.values()))
            for key in self._running:
                self._exchange.forget(key)
        self._running.clear()
        self._needs.clear()

    @contextmanager
    def run_episodes(self, tasks: Sequence[Task], timeout: float | None) -> Iterator[Evaluate]:
        def play(requests: Iterable[Request]) -> Iterator[tuple[Request, Answer]]:
            self._pending += requests
            while self.is_busy():
                yield from self._step()

        self._timeout = timeout
        try:
            yield play
        finally:
            self.cancel()


def _has_one_instance(item: Job | Request) -> bool:
    return (item.spec.env if isinstance(item, Job) else item.task).instances == "one"
