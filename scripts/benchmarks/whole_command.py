"""The whole command, from its first import to its last line."""

import shlex
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from scripts.benchmarks.measure import measure, peer_python, pipeline
from scripts.benchmarks.rates import REPEATS

HEADLINE = ("-m", "algo=a2c,ppo", "n_jobs=2")
LARGE = (*HEADLINE, f"algo.learning_rate={','.join(f'{step}e-5' for step in range(1, 101))}", "seed=range(5)")


def headline(scratch: Path) -> Iterator[str]:
    """Six trainings of 100,000 steps, two at a time, each with ten evaluations of ten episodes."""
    zoo = [str(peer_python()), "-m", "rl_zoo3.train", "--env", "CartPole-v1", "-n", "100000"]
    zoo += ["--eval-freq", "10000", "--eval-episodes", "10", "--num-threads", "1", "--verbose", "0", "--uuid"]
    runs = " ".join(f"--algo {algo} --seed {seed}" for algo in ("a2c", "ppo") for seed in range(3))
    theirs = measure(["sh", "-c", f"echo {runs} | xargs -n 4 -P 2 {shlex.join(zoo)}"], scratch / "zoo")
    yield f"RL Zoo: {theirs}"
    pipeline(scratch / "warm-up", *HEADLINE, "experiment=smoke")
    ours = sorted(pipeline(scratch / str(run), *HEADLINE, "seed=0,1,2") for run in range(REPEATS))[REPEATS // 2]
    yield f"The pipeline: {ours} ({theirs.seconds / ours.seconds:.2f}x)"


def start_up(scratch: Path) -> Iterator[str]:
    """`experiment=smoke` trains next to nothing, so its time is that of everything else."""

    def with_cache(name: str) -> float:
        command = ["env", f"XDG_CACHE_HOME={scratch / name}", sys.executable, "-m", "pipeline", "experiment=smoke"]
        return measure(command, Path(tempfile.mkdtemp(dir=scratch))).seconds

    importing = [sys.executable, "-c", "import stable_baselines3"]
    runs = [
        (measure(importing, scratch).seconds, with_cache(name), with_cache(name)) for name in map(str, range(REPEATS))
    ]
    theirs, cold, warm = map(statistics.median, zip(*runs, strict=True))
    yield f"Importing SB3 {theirs:.1f} s; smoke {warm:.1f} s ({warm / theirs:.2f}x)"
    yield f"With an empty cache {cold:.1f} s ({cold / theirs:.2f}x)"


def scale(scratch: Path) -> Iterator[str]:
    pipeline(scratch / "warm-up", *HEADLINE, "experiment=smoke")
    six = pipeline(scratch / "six", *HEADLINE, "seed=0,1,2")
    yield f"6 jobs: {six}"
    for name, words in (
        ("60 jobs", ["seed=range(30)"]),
        ("10 times the steps", ["seed=0,1,2", "train.total_timesteps=1e6"]),
    ):
        cost = pipeline(scratch / name, *HEADLINE, *words)
        yield f"{name}: {cost}; {cost.times(six)}"


def large_check(scratch: Path) -> Iterator[str]:
    sweeps = (*HEADLINE, "seed=0,1,2"), LARGE
    runs = [[pipeline(scratch, "check", *words).seconds for words in sweeps] for _ in range(3)]
    six, thousand = map(statistics.median, zip(*runs, strict=True))
    yield f"6 jobs {six:.1f} s, 1,000 jobs {thousand:.1f} s ({thousand / six:.2f}x)"


def large_sweep(scratch: Path) -> Iterator[str]:
    cost = pipeline(scratch, *LARGE, "experiment=smoke", "train.total_timesteps=512", "train.checkpoint_every=256")
    yield f"1,000 jobs of 512 steps: {cost}; the driver alone {cost.own_peak_bytes / 1e9:.2f} GB"
