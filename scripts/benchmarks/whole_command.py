"""The whole command, from its first import to its last line."""

import shlex
import statistics
from collections.abc import Iterator
from pathlib import Path

from scripts.benchmarks.measure import measure, peer_python, pipeline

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
    for engine in ("auto", "sb3"):
        ours = pipeline(scratch / engine, *HEADLINE, "seed=0,1,2", f"train.engine={engine}")
        yield f"train.engine={engine}: {ours}, {ours.seconds / theirs.seconds:.2f} of RL Zoo's time"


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
