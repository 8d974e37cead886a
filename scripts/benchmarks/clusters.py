"""What Dask adds to a job, and how many workers one driver keeps busy."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from scripts.benchmarks.measure import ROOT, pipeline
from scripts.hosts import started

_DASK = [sys.executable, "-m", "dask"]
_JOBS, _WORKERS, _JOB_SECONDS = 24, 200, 60


@contextmanager
def _scheduler() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"tcp://127.0.0.1:{free.getsockname()[1]}"
    options = ["--host", address, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with started([*_DASK, "scheduler", *options], stderr=subprocess.DEVNULL):
        yield address


def _seconds_between_results(folder: Path) -> float:
    ends = sorted(file.stat().st_mtime for file in folder.glob("outputs/*/jobs/*/result.json"))
    return (ends[-1] - ends[0]) / (len(ends) - 1)


def overhead(scratch: Path) -> Iterator[str]:
    """Tiny jobs, one at a time."""
    words = "-m", "experiment=smoke", f"seed=range({_JOBS})", "n_jobs=1"
    pipeline(scratch / "joblib", *words)
    options = ["--nthreads", "1", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    with _scheduler() as address, started([*_DASK, "worker", address, *options], stderr=subprocess.DEVNULL):
        pipeline(scratch / "dask", *words, "hydra/launcher=dask", f"hydra.launcher.address={address}")
    joblib, dask = (_seconds_between_results(scratch / name) for name in ("joblib", "dask"))
    yield f"A job takes {joblib:.2f} s under joblib, and {dask:.2f} s under Dask ({dask - joblib:+.2f} s)"


def many_workers(scratch: Path) -> Iterator[str]:
    """The real command, mirror included, runs two jobs for each stand-in. It is stopped before the selection."""
    pipeline(scratch, "name=template")
    (template,), log = scratch.glob("outputs/template/jobs/*"), scratch / "busy"
    with _scheduler() as address:
        stand_ins = [sys.executable, "-m", "scripts.benchmarks.stand_ins", address, str(_WORKERS), str(_JOB_SECONDS)]
        words = ["-m", f"seed=range({2 * _WORKERS})", "hydra/launcher=dask", f"hydra.launcher.address={address}"]
        with started([*stand_ins, str(template), str(log)], cwd=ROOT, stdout=subprocess.PIPE) as workers:
            assert workers.stdout and workers.stdout.readline()
            command, peak = [sys.executable, "-m", "pipeline", *words, "name=many"], 0
            with started(command, cwd=scratch, stdout=subprocess.DEVNULL) as driver:
                while (
                    driver.poll() is None and len(list(scratch.glob("outputs/many/jobs/*/result.json"))) < 2 * _WORKERS
                ):
                    family = [own := psutil.Process(driver.pid), *own.children()]
                    peak = max(peak, sum(each.memory_full_info().pss for each in family))
                    time.sleep(2)
    starts, ends = zip(*(map(float, line.split()) for line in log.read_text().splitlines()), strict=True)
    busy = len(starts) * _JOB_SECONDS / (_WORKERS * (max(ends) - min(starts)))
    yield f"{_WORKERS} workers, {len(starts)} jobs of {_JOB_SECONDS} s: {busy:.0%} busy, in {peak / 1e9:.2f} GB"
