"""Runs the headline sweep and a search on two Dask workers, disturbs them, and compares the results with joblib's.

Each worker is a host of its own in a private network, and cannot see the sweeps' folder. This needs iproute2, and root
or user namespaces.

    .venv/bin/python -m scripts.dask_faults [headline] [search]
"""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from scripts.hosts import HEAD, HEADLINE, enter_private_network, host, output, pipeline, report, started, wait_for

SWEEPS = {
    "headline": HEADLINE,
    "search": ("-m", "seed=0", "search=default", "search.trials=4", "search.finalists=1", "search.fresh_seeds=2"),
}
_WORKERS = {"worker1": "10.0.0.11", "worker2": "10.0.0.12"}
_DASK, _SCHEDULER = [sys.executable, "-m", "dask"], f"tcp://{HEAD}:8786"
_CUT_OFF_SECONDS = 60


@contextmanager
def cluster(home: Path) -> Iterator[Callable[[str], subprocess.Popen]]:
    """Yields a function that starts a host's worker. On the hosts, `home` is covered by an empty disk."""
    with ExitStack() as stack:
        quiet: dict[str, Any] = {"stderr": stack.enter_context((home / "dask.log").open("w")), "cwd": "/"}
        scheduler = [*_DASK, "scheduler", "--host", HEAD, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        stack.enter_context(started(scheduler, **quiet))
        hosts = {name: stack.enter_context(host(name, address)) for name, address in _WORKERS.items()}
        for on_host in hosts.values():
            output(*on_host, "mount", "--types", "tmpfs", "none", home)

        def start(name: str) -> subprocess.Popen:
            options = ["--nthreads", "1", "--host", _WORKERS[name], "--no-nanny", "--local-directory", str(home)]
            return stack.enter_context(started([*hosts[name], *_DASK, "worker", _SCHEDULER, *options], **quiet))

        yield start


def await_training(name: str) -> None:
    """Waits until two of the sweep's jobs have come back with a saved state, and are still training."""

    def is_training(state: Path) -> bool:
        progress = state.with_name(".progress")
        return progress.exists() and state.stat().st_mtime > since and b"paused" not in progress.read_bytes()

    since = time.time()
    wait_for("two jobs to train", lambda: sum(map(is_training, Path("outputs", name).glob("*/*/.resume"))) >= 2)


def outcome(name: str) -> dict[str, Any]:
    """Returns the sweep's weights and its winner, and its runs in MLflow with their curves."""
    folder = Path("outputs", name)
    results = {file.parent.name: json.loads(file.read_text()) for file in folder.glob("*/*/result.json")}
    points = """
        SELECT job.value, runs.status, metrics.key, metrics.step, metrics.value FROM runs
        JOIN tags job ON job.run_uuid = runs.run_uuid AND job.key = 'pipeline.job'
        JOIN tags sweep ON sweep.run_uuid = runs.run_uuid AND sweep.value = ?
        JOIN metrics ON metrics.run_uuid = runs.run_uuid AND metrics.key NOT IN ('time/fps', 'train_seconds')
        ORDER BY 1, 3, 4"""
    with closing(sqlite3.connect("outputs/mlflow.db")) as database:
        runs = database.execute(points, [json.loads((folder / "sweep.json").read_text())["id"]]).fetchall()
    return {
        "weights": {job: result["weights_sha256"] for job, result in results.items()},
        "winner": json.loads((folder / "selection.json").read_text())["tasks"][0]["best"],
        "MLflow runs": runs,
    }


def trial(
    sweep: str, start: Callable[[str], subprocess.Popen], workers: dict[str, subprocess.Popen]
) -> dict[str, bool]:
    words = *SWEEPS[sweep], "hydra/launcher=dask", f"hydra.launcher.address={_SCHEDULER}"
    subprocess.run(pipeline(*SWEEPS[sweep], f"name={sweep}-joblib"), check=True)
    subprocess.run(pipeline(*words, f"name={sweep}-calm"), check=True)
    with started(pipeline(*words, f"name={(name := f'{sweep}-disturbed')}")) as driver:
        await_training(name)
        workers["worker1"].kill()
        workers["worker1"] = start("worker1")
        await_training(name)
        driver.kill()
    with started(pipeline("resume", f"outputs/{name}")) as driver:
        await_training(name)
        output("ip", "link", "set", "worker2", "down")
        time.sleep(_CUT_OFF_SECONDS)
        output("ip", "link", "set", "worker2", "up")
        status = driver.wait()
    workers["worker2"].terminate()  # Dask ends a worker that the scheduler has given up on
    workers["worker2"] = start("worker2")
    expected = outcome(f"{sweep}-joblib")
    return {f"{sweep}: the resumed driver ended well": status == 0} | {
        f"{sweep}, {how}: joblib's {what}": bool(own) and own == expected[what]
        for how in ("calm", "disturbed")
        for what, own in outcome(f"{sweep}-{how}").items()
    }


def main(sweeps: Sequence[str]) -> int:
    enter_private_network({})
    with tempfile.TemporaryDirectory(prefix="dask-") as home, cluster(Path(home)) as start:
        os.chdir(home)
        workers = {name: start(name) for name in _WORKERS}
        return report({claim: holds for each in sweeps for claim, holds in trial(each, start, workers).items()})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or list(SWEEPS)))
