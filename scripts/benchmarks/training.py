"""Training steps a second, as a job's own `result.json` has them."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scripts.benchmarks.measure import ONE_THREAD, ROOT, peer_python, pipeline

REPEATS = 3
FEW_EPISODES = ("eval.episodes=1", "eval.max_episodes=1", "eval.test_episodes=1")
_DEFAULTS: dict[str, Any] = {"algo": "ppo", "env": "CartPole-v1", "n_envs": 1, "normalize": False, "arguments": {}}
_ZOO = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8, "learning_rate": 1e-3}
CASES = {
    "PPO, SB3's defaults, CartPole": _DEFAULTS,
    "PPO, RL Zoo's values, CartPole": _DEFAULTS | {"n_envs": 8, "arguments": _ZOO},
    "A2C, eight envs, CartPole": _DEFAULTS | {"algo": "a2c", "n_envs": 8},
    "PPO, normalised, HalfCheetah": _DEFAULTS | {"env": "HalfCheetah-v5", "normalize": True},
}


def throughput(scratch: Path) -> Iterator[str]:
    """Each repeat runs all the contenders in turn, on one core, so that a slow minute hits them alike."""
    peer_python()
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        for name, case in CASES.items():
            peers = {"stable_baselines3": 8192, "env": 30_000} | ({"sbx": 16_384} if case["algo"] == "ppo" else {})
            runs = [
                {"pipeline": _ours(scratch, *_words(case))} | {p: _peer(p, case, steps) for p, steps in peers.items()}
                for _ in range(REPEATS)
            ]
            rates = {who: statistics.median(run[who] for run in runs) for who in runs[0]}
            others = (f"{who} {rates[who]:,.0f} ({rates['pipeline'] / rates[who]:.2f}x)" for who in peers)
            yield f"{name}: pipeline {rates['pipeline']:,.0f}; {'; '.join(others)}"
    finally:
        os.sched_setaffinity(0, cores)


def subprocesses(scratch: Path) -> Iterator[str]:
    """One job on all the cores."""
    slow = f"env.id={ROOT}/scripts/benchmarks/slow_env.py:SlowCartPole", "train.total_timesteps=24000"
    for name, words in (("1 ms a step", slow), ("CartPole", ("train.total_timesteps=2e5",))):
        common = ("preset=none", "algo=a2c", "env.n_envs=8", *words)
        runs = [[_ours(scratch, *common, f"env.vec={vec}") for vec in ("auto", "dummy")] for _ in range(REPEATS)]
        auto, dummy = map(statistics.median, zip(*runs, strict=True))
        yield f"{name}: auto {auto:,.0f}, dummy {dummy:,.0f} ({auto / dummy:.2f}x)"


def several_agents(scratch: Path) -> Iterator[str]:
    """The shipped preset for shared PPO on simple_spread, against that env stepped with random actions."""
    words = ("env=simple_spread", "policies=shared", "env.vec=dummy", "train.total_timesteps=49152")
    runs = [(_ours(scratch, *words), _bare_game("mpe/simple_spread-v4", 20_000)) for _ in range(REPEATS)]
    ours, bare = map(statistics.median, zip(*runs, strict=True))
    yield f"Joint steps a second: training {ours:,.0f}, the env alone {bare:,.0f} ({ours / bare:.0%})"


def workers(scratch: Path) -> Iterator[str]:
    """A3C's preset for CartPole, on all the cores."""
    words = ("algo=a3c", "train.total_timesteps=2e5")
    runs = [[_ours(scratch, *words, f"algo.workers={count}") for count in (1, 2)] for _ in range(REPEATS)]
    one, two = map(statistics.median, zip(*runs, strict=True))
    yield f"One worker {one:,.0f}, two {two:,.0f} ({two / one:.2f}x)"


def _bare_game(env_id: str, steps: int) -> float:
    import mpe2  # noqa: F401 (it registers its envs)
    import pettingzoo

    env = pettingzoo.make("parallel", env_id)
    actions = [{agent: env.action_space(agent).sample() for agent in env.possible_agents} for _ in range(1000)]
    env.reset(seed=0)
    started = time.perf_counter()
    for step in range(steps):
        env.step(actions[step % 1000])
        if not env.agents:
            env.reset()
    return steps / (time.perf_counter() - started)


def _words(case: dict[str, Any]) -> list[str]:
    words = ["preset=none", f"algo={case['algo']}", f"env.id={case['env']}", f"env.n_envs={case['n_envs']}"]
    return [*words, f"env.normalize={case['normalize']}", *(f"algo.{k}={v}" for k, v in case["arguments"].items())]


def _ours(scratch: Path, *words: str) -> float:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    pipeline(folder, *words, *FEW_EPISODES)
    result = json.loads(next(folder.glob("outputs/*/jobs/*/result.json")).read_text())
    return result["timesteps"] / result["train_seconds"]


def _peer(library: str, case: dict[str, Any], steps: int) -> float:
    command = [str(peer_python()), str(Path(__file__).with_name("peer.py")), json.dumps([library, case, steps])]
    done = subprocess.run(command, env=os.environ | ONE_THREAD, capture_output=True, text=True, check=True)
    return float(done.stdout.split()[-1])
