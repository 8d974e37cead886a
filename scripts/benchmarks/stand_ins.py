"""Runs many Dask workers in one process. In place of training, a job sleeps and writes a finished job's files anew."""

import asyncio
import logging
import shutil
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import dask
from distributed import Worker

from pipeline.launch.dask import worker
from pipeline.records import Job, Progress
from pipeline.storage import store


class SleepingChild(nullcontext):
    """Stands in for the child that supervises a job."""

    def __init__(self, *_: Any) -> None:
        super().__init__(self)
        self._started, self._checkpoints = time.time(), template.checkpoints
        self._lines, self._written = template.metrics_file.read_text().splitlines(keepends=True), 0

    def ask(self, _: Any, job: Job) -> None:
        self._job = job

    def ready(self, timeout: float) -> bool:
        time.sleep(max(0, min(timeout, self._started + seconds - time.time())))
        job, share = self._job, min(1, (time.time() - self._started) / seconds)
        for checkpoint in self._checkpoints[len(job.checkpoints) : int(share * len(self._checkpoints))]:
            with store.staged(job.state_file, durable=False) as draft:
                shutil.copyfile(template.final_state_file, draft)
            shutil.copytree(checkpoint, job.checkpoint(int(checkpoint.name)))
        with job.metrics_file.open("a") as file:
            file.writelines(self._lines[self._written : (due := int(share * len(self._lines)))])
        self._written = due
        job.report_progress(Progress(phase="training", step=int(share * template.spec.train.total_timesteps)))
        return share == 1

    def answer(self) -> None:
        for name in ("job.log", "scores.json", "result.json"):
            shutil.copyfile(template.folder / name, self._job.folder / name)
        (self._job.folder / ".progress").unlink()
        with log.open("a") as file:
            print(self._started, time.time(), file=file)


async def serve(address: str, count: int) -> None:
    options: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
    workers = [await Worker(address, nthreads=1, memory_limit=0, **options) for _ in range(count)]
    print(len(workers), flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    seconds, template, log = float(sys.argv[3]), Job(Path(sys.argv[4])), Path(sys.argv[5])
    vars(worker).update(Child=SleepingChild, preload=lambda *_: None, _server=lambda: "none")
    logging.disable(logging.WARNING)
    rarely = {"admin.system-monitor.interval": "1h", "admin.tick.interval": "1h", "worker.profile.enabled": False}
    dask.config.set({f"distributed.{key}": value for key, value in rarely.items()})  # each would have its own machine
    asyncio.run(serve(sys.argv[1], int(sys.argv[2])))
