"""Training steps a second: the pipeline's as a job's own `result.json` has them, and a peer's on the same case."""

import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pipeline.spec import flattened
from scripts.benchmarks.measure import ONE_THREAD, peer_python, pipeline

REPEATS = int(os.environ.get("REPEATS", 3))
FEW_EPISODES = ("eval.episodes=1", "eval.max_episodes=1", "eval.test_episodes=1")
Case = dict[str, Any]


def case_of(algo: str, env: str, n_envs: int = 1, normalize: bool = False, **arguments: Any) -> Case:
    return {"algo": algo, "env": env, "n_envs": n_envs, "normalize": normalize, "arguments": arguments}


@contextmanager
def one_core() -> Iterator[None]:
    peer_python()
    if not hasattr(os, "sched_setaffinity"):  # as on macOS, where each contender is still held to one thread
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def words_of(case: Case, steps: int) -> list[str]:
    words = ["preset=none", f"algo={case['algo']}", f"env.id={case['env']}", f"env.n_envs={case['n_envs']}"]
    words += [f"env.normalize={case['normalize']}", f"train.total_timesteps={steps}"]
    return words + [f"algo.{key}={value}" for key, value in flattened(case["arguments"]).items()]


def against_peers(scratch: Path, case: Case, steps: int, peers: dict[str, int], *more: str) -> str:
    """Each repeat runs all the contenders in turn, so that a slow minute hits them alike. `peers` has their steps."""
    words = words_of(case, steps)
    runs = [
        {"pipeline": our_rate(scratch, *words, *more)}
        | {name: from_peer(name, case, own) for name, own in peers.items()}
        for _ in range(REPEATS)
    ]
    rates = {who: statistics.median(run[who] for run in runs) for who in runs[0]}
    others = (f"{who} {rates[who]:,.0f} ({rates['pipeline'] / rates[who]:.2f}x)" for who in peers)
    return f"pipeline {rates['pipeline']:,.0f}; {'; '.join(others)}"


def our_result(scratch: Path, *words: str) -> dict[str, Any]:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    pipeline(folder, *words)
    return json.loads(next(folder.glob("outputs/*/jobs/*/result.json")).read_text())


def our_rate(scratch: Path, *words: str) -> float:
    result = our_result(scratch, *words, *FEW_EPISODES)
    return result["timesteps"] / result["train_seconds"]


def from_peer(
    library: str, case: Case, steps: int = 0, threads: dict[str, str] = ONE_THREAD, python: str = ""
) -> float:
    command = [
        python or str(peer_python()),
        str(Path(__file__).with_name("peer.py")),
        json.dumps([library, case, steps]),
    ]
    done = subprocess.run(command, env=os.environ | threads, capture_output=True, text=True, check=True)
    return float(done.stdout.split()[-1])
