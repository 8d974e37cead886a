"""Scores `algo=auto` on standard tasks in other units, from 0 for random play to 1 for the best published score."""

import statistics
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pipeline
from pipeline.sweep.results import Sweep
from scripts.benchmarks import other_units
from scripts.benchmarks.measure import pipeline as run
from scripts.benchmarks.other_units import OtherUnits

SEED = 7  # of the jobs and of the units; the recipes were tuned with others


class Task(NamedTuple):
    """`reference` is the score that counts as 1: the best in RL Zoo's benchmark (SAC's for MuJoCo), or the optimum."""

    id: str
    reference: float
    hidden: tuple[int, ...] = ()


SUITE = {
    "2m": (
        Task("Pendulum-v1", -151),
        Task("Acrobot-v1", -69),
        Task("MountainCar-v0", -101),
        Task("MountainCarContinuous-v0", 95),
        Task("LunarLander-v3", 242),
        Task("FrozenLake-v1", 0.744),
        Task("Taxi-v4", 7.93),
        Task("CartPole-v1", 500, hidden=(1, 3)),
    ),
    "10m": (
        Task("HalfCheetah-v5", 9500),
        Task("Hopper-v5", 2300),
        Task("Swimmer-v5", 350),
        Task("BipedalWalker-v3", 330),
    ),
}
# No recipe is ever tuned on these.
HELD_OUT = {
    "2m": (
        Task("FrozenLake8x8-v1", 0.913),
        Task("LunarLanderContinuous-v3", 278),
        Task("InvertedDoublePendulum-v5", 9360),
    ),
    "10m": (Task("Walker2d-v5", 3900),),
}


def suite(scratch: Path) -> Iterator[str]:
    return (line for time_limit, tasks in SUITE.items() for line in scores(scratch, tasks, time_limit))


def held_out(scratch: Path) -> Iterator[str]:
    return (line for time_limit, tasks in HELD_OUT.items() for line in scores(scratch, tasks, time_limit))


def scores(scratch: Path, tasks: Sequence[Task], time_limit: str, seed: int = SEED) -> Iterator[str]:
    normalized = []
    for task in tasks:
        started = time.monotonic()
        (result,) = _trained(scratch, task, seed, f"auto.time={time_limit}").selection.tasks
        scale, best = OtherUnits(task.id, seed).reward_scale, result.best
        score, at_random = best.test_mean / scale, result.random_mean / scale
        normalized.append((score - at_random) / (task.reference - at_random))
        work = f"{best.label} after {best.step:,} steps, {time.monotonic() - started:.0f} s in all"
        yield f"{task.id}: {normalized[-1]:.2f} ({score:.4g} against {task.reference}; random {at_random:.4g}), {work}"
    yield f"In {time_limit}: a mean of {statistics.mean(normalized):.2f}, and none under {min(normalized):.2f}"


def few_steps(scratch: Path) -> Iterator[str]:
    """So small a budget has few test episodes, so the agent then plays 100 in a plain loop."""
    for seed in range(SEED, SEED + 3):
        sweep = _trained(scratch, task := SUITE["2m"][0], seed, "auto.steps=20000")
        agent, env, total = pipeline.load_agent(sweep), OtherUnits(task.id, seed), 0.0
        for episode in range(100):
            (observation, _), is_over = env.reset(seed=episode), False
            agent.reset()
            while not is_over:
                observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
                total, is_over = total + reward, terminated or truncated
        yield f"{task.id} with 20,000 steps, seed {seed}: {total / 100 / env.reward_scale:.0f}"


def _trained(scratch: Path, task: Task, seed: int, budget: str) -> Sweep:
    name, kwargs = f"{task.id}-{seed}", f"{{task:{task.id},units:{seed},hidden:{list(task.hidden)}}}"
    env = f"env.id={other_units.__file__}:OtherUnits", f"env.kwargs={kwargs}"
    run(scratch, "algo=auto", *env, budget, f"seed={seed}", f"name={name}")
    return pipeline.load_sweep(scratch / "outputs" / name)
