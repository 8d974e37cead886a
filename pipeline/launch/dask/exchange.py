"""The driver's side of the calls that attempts make."""

import asyncio
import pickle
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from itertools import starmap
from pathlib import Path
from typing import Any, BinaryIO

from distributed import Client, Queue

from pipeline.errors import PipelineError, Warn
from pipeline.evaluation.score_cache import Request
from pipeline.launch.dask import files
from pipeline.launch.dask.worker import Order, Superseded
from pipeline.records import Job


@dataclass
class Attempt:
    """The latest attempt at a task. Its methods are the calls that it can make."""

    name: str  # also that of the queue on which it waits for answers
    worker: str
    order: Order | None
    goes_on: bool = True
    _unread: Iterator[list[files.Piece]] = field(default_factory=lambda: iter(()))

    def read(self, names: list[str] | None) -> tuple[list[files.Piece], bool]:
        """Returns the first pieces of those files or else the next ones, and whether there may be more."""
        if names is not None:
            self._unread = files.messages(self._opened(names))
        pieces = next(self._unread)
        return pieces, sum(len(name) + len(content) for name, content in pieces) >= files.MESSAGE_BYTES

    def _opened(self, names: list[str]) -> Iterator[tuple[str, BinaryIO]]:
        for name in (name for name in names if self.order and name in self.order.workspace.files):
            with Path(name).open("rb") as file:
                yield name.lstrip("/"), file

    def write(self, pieces: list[files.Piece], changes: files.Changes | None) -> bool:
        """Takes part of a snapshot, or its last part with its `changes`. Returns whether the job is to go on."""
        job = self.order and self.order.item
        assert isinstance(job, Job)
        files.write_pieces(pieces, draft := self._draft(job))
        if changes is not None:
            files.apply_snapshot(draft, changes, job.folder)
        return self.goes_on

    def _draft(self, job: Job) -> Path:
        return job.folder / f".draft-{self.name}"

    def close(self) -> None:
        if self.order and isinstance(self.order.item, Job):
            shutil.rmtree(self._draft(self.order.item), ignore_errors=True)


class Exchange:
    """Answers the calls about `items`, which has the job or the request of each task, by its key."""

    def __init__(self, client: Client, order_for: Callable[[Any], Order | None], warn: Warn) -> None:
        self._client, self._order_for, self._warn = client, order_for, warn
        self.inbox = Queue(f"pipeline-{uuid.uuid4().hex}", client)
        self.items: dict[str, Job | Request] = {}
        self.attempts: dict[str, Attempt] = {}
        self._thread = ThreadPoolExecutor(1)  # where Ctrl-C cannot cut an answer short
        self._writers = ThreadPoolExecutor(8)  # since a save mostly waits for the disk

    def serve(self, seconds: float, until: Callable[[], Any]) -> None:
        deadline = time.monotonic() + seconds
        while True:
            self._thread.submit(self._serve_batch).result()
            if until() or time.monotonic() >= deadline:
                return

    def _serve_batch(self) -> None:
        def answer(call: tuple[str, str, str, tuple[Any, ...]]) -> tuple[str, bytes]:
            return call[1], pickle.dumps(self._answer(*call))

        if calls := [pickle.loads(message) for message in self._client.sync(self._receive)]:
            answers = list(self._writers.map(answer, [call for call in calls if call[2] != "start"]))
            answers += [answer(call) for call in calls if call[2] == "start"]  # last, as it ends an earlier attempt
            self._client.sync(self._send, answers)

    async def _receive(self) -> list[bytes]:
        with suppress(TimeoutError, asyncio.TimeoutError):
            return [await self.inbox.get(timeout=0.02), *await self.inbox.get(batch=True)]
        return []

    async def _send(self, answers: list[tuple[str, bytes]]) -> None:
        async def send(name: str, answer: bytes) -> None:
            with closing(await Queue(name, self._client)) as queue:
                await queue.put(answer)

        await asyncio.gather(*starmap(send, answers))

    def _answer(self, key: str, name: str, call: str, arguments: tuple[Any, ...]) -> Any:
        if call == "start" and key in self.items:
            return self._start(key, name, *arguments)
        if (latest := self.attempts.get(key)) and latest.name == name:
            return latest.read(*arguments) if call == "read" else latest.write(*arguments)
        return Superseded()

    def _start(self, key: str, name: str, worker: str) -> Order | PipelineError | None:
        if earlier := self.attempts.pop(key, None):
            earlier.close()
            if isinstance(job := self.items[key], Job):
                loss = f"{job.name} lost the Dask worker {earlier.worker}"
                self._warn(f"{loss}. It continues from its last save on {worker}.")
        try:
            self.attempts[key] = Attempt(name, worker, order := self._order_for(self.items[key]))
        except PipelineError as error:
            return error
        return order

    def forget(self, key: str) -> Job | Request:
        if attempt := self.attempts.pop(key, None):
            attempt.close()
        return self.items.pop(key)
