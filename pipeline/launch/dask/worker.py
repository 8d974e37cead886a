"""The tasks that run on a Dask worker. Users' code runs in children of the worker's own fork server."""

import asyncio
import os
import pickle
import sys
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from distributed import Queue, get_client, get_worker
from distributed.core import Status
from distributed.utils import sync

from pipeline.engines.choice import ENGINES
from pipeline.evaluation.pool import evaluation_pool
from pipeline.evaluation.score_cache import Answer, Candidate, Request
from pipeline.launch.dask import files
from pipeline.launch.dask.inputs import Workspace
from pipeline.launch.dask.needs import Needs
from pipeline.launch.runner import await_release
from pipeline.launch.session import PRELOAD
from pipeline.processes import Child, ForkServer, nearest_server, preload
from pipeline.records import Job
from pipeline.storage import workspace

_SNAPSHOT_SECONDS = 1.0
_fetching, _starting = threading.Lock(), threading.Lock()


class Order(NamedTuple):
    """The driver's answer to a new attempt. `work` is called in a child with the job, or else it is None."""

    item: Job | Request
    workspace: Workspace
    work: Callable[..., None] | None
    timeout: float | None
    server: str | None  # the driver's own fork server, if the cluster is local
    quiet_seconds: float = 0  # for which a job's progress may go unsent, unless it has saved


class Superseded(Exception):
    """The driver has gone, or it now follows another attempt at this task."""


def vet(needs: Needs) -> list[str]:
    """Returns why this worker cannot do such work. If it can, it gets the resource that the work's tasks ask for."""
    worker, faults = get_worker(), list(needs.faults_here())
    if not faults:
        sync(worker.loop, worker.set_resources, **{needs.resource: worker.state.nthreads})
    return faults


def run(inbox: str, key: str) -> Answer | None:
    """Makes one attempt at the task `key`. A request's answer is returned, and a job's is in its files."""
    with _Link(inbox, key) as link:
        order = link.call("start", str(get_worker().name))  # None if the job has ended, or an error if it is damaged
        if not isinstance(order, Order):
            return order
        with TemporaryDirectory(dir=get_worker().local_directory, ignore_cleanup_errors=True) as scratch:
            _fetch(order.workspace, root := Path(scratch).resolve(), link)
            inside, address = partial(_call_inside, root, order.workspace._replace(files={})), order.server or _server()
            if not isinstance(order.item, Job):
                return _play(order.item, root, order.timeout, inside, address, link)
            _train(Job(workspace.beneath(root, order.item.folder)), order, inside, address, link)
    return None


def _server() -> str:
    with _starting:
        return _start_server().address


@cache
def _start_server() -> ForkServer:
    return ForkServer([*PRELOAD, "pipeline.launch.preloaded", __name__])


class _Link(ExitStack):
    """One attempt's calls to the driver. Each waits for its answer, so the driver is never flooded."""

    def __init__(self, inbox: str, key: str) -> None:
        super().__init__()
        self._key, self._attempt, client = key, f"pipeline-{uuid.uuid4().hex}", get_client()
        self._inbox, self._answers = Queue(inbox, client), Queue(self._attempt, client)
        self.callback(self._inbox.close)
        self.callback(self._answers.close)

    def call(self, name: str, *arguments: Any) -> Any:
        self._inbox.put(pickle.dumps((self._key, self._attempt, name, arguments)))
        while True:
            with suppress(TimeoutError, asyncio.TimeoutError):
                if isinstance(answer := pickle.loads(self._answers.get(timeout=1)), Superseded):
                    raise answer
                return answer
            self.require_wanted()

    def require_wanted(self) -> None:
        worker = get_worker()
        is_cancelled = getattr(worker.state.tasks.get(self._key), "state", "cancelled") == "cancelled"
        if is_cancelled or worker.status in (Status.closing, Status.closed):
            raise Superseded


def _fetch(wanted: Workspace, root: Path, link: _Link) -> None:
    """Fills `root` with the driver's files. The worker keeps each that has a hash, and never fetches it again."""
    (kept := Path(get_worker().local_directory, "pipeline")).mkdir(exist_ok=True)
    for folder in (wanted.cwd, *wanted.folders):
        workspace.beneath(root, folder).mkdir(parents=True, exist_ok=True)
    with _fetching:
        missing = {
            digest or name: name for name, digest in wanted.files.items() if not (digest and (kept / digest).exists())
        }
        pieces, has_more = link.call("read", list(missing.values())) if missing else ([], False)
        files.write_pieces(pieces, root)
        while has_more:
            pieces, has_more = link.call("read", None)
            files.write_pieces(pieces, root)
        for name in missing.values():
            if digest := wanted.files[name]:
                if files.sha256_of(path := workspace.beneath(root, Path(name))) != digest:
                    raise OSError(f"{name} changed while it was being sent")
                path.chmod(0o555)  # jobs share it
                path.rename(kept / digest)
    for name, digest in wanted.files.items():
        if digest:
            (path := workspace.beneath(root, Path(name))).parent.mkdir(parents=True, exist_ok=True)
            os.link(kept / digest, path)


def _call_inside(root: Path, place: Workspace, function: Callable[..., Any], *arguments: Any) -> Any:
    os.environ.update(place.variables | {workspace.ROOT: str(root)})
    os.chdir(workspace.beneath(root, place.cwd))
    sys.path += [own for path in place.import_path if (own := str(workspace.beneath(root, path))) not in sys.path]
    return function(*arguments)


def _train(job: Job, order: Order, inside: Callable[..., Any], address: str, link: _Link) -> None:
    snapshots = files.Snapshots(job.folder)

    def send() -> bool:
        """Sends what has changed, and returns whether the job is to go on."""
        with snapshots.take() as (changed, changes):
            held = next(messages := files.messages(changed.items()))
            for pieces in messages:
                link.call("write", held, None)
                held = pieces
            return link.call("write", held, changes)

    preload(address, ENGINES[job.spec.train.engine].module(job.spec.algo.implementation))
    try:
        with Child(address, inside, os.devnull) as child:
            child.ask(order.work, job)
            goes_on, sent = True, time.monotonic()
            while goes_on and not child.ready(_SNAPSHOT_SECONDS):
                if snapshots.has_new_save() or time.monotonic() >= sent + order.quiet_seconds:
                    goes_on, sent = send(), time.monotonic()
            if goes_on:
                child.answer()
    finally:
        await_release([job])  # a job that has been stopped first saves its state
    send()


def _play(
    request: Request, root: Path, timeout: float | None, inside: Callable[..., Any], address: str, link: _Link
) -> Answer:
    def here(candidate: Candidate) -> Candidate:
        return replace(candidate, folder=workspace.beneath(root, candidate.folder))

    request = replace(request, candidate=here(request.candidate), opponents=tuple(map(here, request.opponents)))
    with Child(address, inside, os.devnull) as child:
        child.ask(_answer, request, timeout)
        while not child.ready(_SNAPSHOT_SECONDS):
            link.require_wanted()
        return child.answer()


def _answer(request: Request, timeout: float | None) -> Answer:
    with nearest_server([]) as address, evaluation_pool(address, [request.task], 1, timeout) as pool:
        ((_, answer),) = pool.map([request])
    return answer
