"""Scoring stored agents."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from pipeline.evaluation.pool import evaluation_pool
from pipeline.evaluation.score_cache import ScoreCache
from pipeline.launch.session import PRELOAD
from pipeline.processes import ForkServer
from pipeline.records import Job
from pipeline.selection.entries import read_candidate
from scripts.benchmarks.measure import pipeline
from scripts.benchmarks.peer import bare_rate
from scripts.benchmarks.rates import FEW_EPISODES, REPEATS

_DEFAULT_EPISODES = ("eval.episodes=10", "eval.max_episodes=100", "eval.test_episodes=100")


def _jobs(scratch: Path, count: int) -> list[Job]:
    """Each has a hundred checkpoints of PPO on CartPole."""
    pipeline(scratch, "-m", f"seed=range({count})", "train.checkpoint_every=1000", *FEW_EPISODES, "name=stored")
    return [Job(folder) for folder in sorted(scratch.glob("outputs/stored/jobs/*"))]


def rate(scratch: Path) -> Iterator[str]:
    """Ten episodes for each of a hundred agents, loading included. On CartPole, a score counts steps."""
    (job,) = _jobs(scratch, 1)
    candidates = [read_candidate(folder, folder.name) for folder in job.checkpoints]

    def steps_a_second(workers: int) -> float:
        with evaluation_pool(server.address, [], workers) as pool:
            cache, started = ScoreCache(job.spec.task, pool.map), time.perf_counter()
            cache.play(candidates, "validation", 10)
            return sum(sum(cache.scores(c, "validation")) for c in candidates) / (time.perf_counter() - started)

    with ForkServer(PRELOAD) as server:
        steps_a_second(1)
        runs = [(bare_rate("CartPole-v1", 300_000), steps_a_second(1), steps_a_second(2)) for _ in range(REPEATS)]
    bare, one, two = map(statistics.median, zip(*runs, strict=True))
    yield f"bare env {bare:,.0f}; one worker {one:,.0f} ({one / bare:.0%}); two {two:,.0f} ({two / one:.2f}x)"


def scale(scratch: Path) -> Iterator[str]:
    folders = [job.folder for job in _jobs(scratch, 10)]
    hundred = pipeline(scratch, "evaluate", folders[0], *_DEFAULT_EPISODES)
    yield f"100 checkpoints: {hundred}"
    thousand = pipeline(scratch, "evaluate", *folders, *_DEFAULT_EPISODES)
    yield f"1,000 checkpoints: {thousand}; {thousand.times(hundred)}"
