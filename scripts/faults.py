"""Kills a sweep with SIGKILL at seeded random moments, and checks that going on ends as if nothing had happened.

Run it with `.venv/bin/python scripts/faults.py`. Each trial starts in an empty folder, so that store creation
is among the moments.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

_COMMON = ("-m", "preset=none", "name=sweep", "eval.episodes=2", "eval.max_episodes=4", "eval.test_episodes=2")
SWEEPS = {
    "ppo": ("algo=ppo", "train.engine=fused,sb3", "algo.n_steps=128", "train.total_timesteps=3000"),
    "a2c": ("algo=a2c", "env.normalize=true", "env.n_envs=4", "seed=0,1", "train.total_timesteps=3e4"),
    "dqn": ("algo=dqn", "seed=0,1", "train.total_timesteps=4000"),
    "sac": ("algo=sac", "env=pendulum", "algo.policy_kwargs.net_arch=[16]", "seed=0,1", "train.total_timesteps=500"),
}
VICTIMS = ("driver", "job", "everything")
_LONGEST_SURVIVAL = 10


def start(folder: Path, words: Sequence[str]) -> psutil.Popen:
    folder.mkdir(exist_ok=True)
    with (folder / "output.log").open("a") as log:
        return psutil.Popen(
            [sys.executable, "-m", "pipeline", *words], cwd=folder, stdout=log, stderr=subprocess.STDOUT
        )


def outcome(folder: Path) -> Any:
    sweep = folder / "outputs" / "sweep"
    results = {file.parent.name: json.loads(file.read_text()) for file in sweep.glob("jobs/*/result.json")}
    (task,) = json.loads((sweep / "selection.json").read_text())["tasks"]
    return {name: result["weights_sha256"] for name, result in results.items()}, task["best"]


def strike(driver: psutil.Popen, victim: str) -> bool:
    """Whether there was anything to kill."""
    family = driver.children(recursive=True) if driver.poll() is None else []
    choices: dict[str, list[psutil.Process]] = {"driver": [driver], "everything": [driver, *family]}
    targets = choices.get(victim) or list(filter(_is_job, family))[:1]
    if driver.poll() is not None or not targets:
        return False
    for process in targets:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    driver.wait()
    deadline = time.monotonic() + _LONGEST_SURVIVAL
    while survivors := list(filter(_is_alive, family)):
        if time.monotonic() > deadline:
            sys.exit(f"{survivors} outlived the driver by {_LONGEST_SURVIVAL} seconds.")
        time.sleep(0.05)
    return True


def _is_job(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return any(file.path.endswith("job.log") for file in process.open_files())
    return False


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def run_to_the_end(folder: Path, words: Sequence[str]) -> Any:
    if start(folder, words).wait() != 0:
        sys.exit((folder / "output.log").read_text())
    return outcome(folder)


def trial(folder: Path, words: Sequence[str], seconds: float, kills: int, generator: random.Random) -> tuple[int, Any]:
    """Strikes up to `kills` times, starting the sweep again after each. Returns how many struck, and the outcome."""
    struck, command = 0, words
    for _ in range(kills):
        driver, victim, moment = (
            start(folder, command),
            generator.choice(VICTIMS),
            generator.uniform(0.15, 0.85) * seconds,
        )
        time.sleep(moment)
        while not (is_hit := strike(driver, victim)) and driver.poll() is None:
            time.sleep(0.05)  # no job has started yet
        if not is_hit:
            break
        struck += 1
        print(f"  killed {victim} after {moment:.1f} s", flush=True)
        has_record = (folder / "outputs/sweep/sweep.json").exists()
        command = ["resume", "outputs/sweep"] if has_record and generator.random() < 0.5 else words
    return struck, run_to_the_end(folder, command)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sweeps", nargs="+", choices=list(SWEEPS), default=list(SWEEPS))
    arguments = parser.parse_args()
    generator, left = random.Random(arguments.seed), arguments.kills
    with tempfile.TemporaryDirectory(prefix="faults-") as scratch:
        for index, name in enumerate(arguments.sweeps):
            words, started = (*_COMMON, *SWEEPS[name]), time.monotonic()
            expected = run_to_the_end(Path(scratch, name), words)
            seconds, goal = time.monotonic() - started, left - left // (len(arguments.sweeps) - index)
            while left > goal:
                folder = Path(tempfile.mkdtemp(dir=scratch))
                struck, found = trial(folder, words, seconds, min(3, left - goal), generator)
                if found != expected:
                    sys.exit(f"{name}: expected {expected}, and got {found}.\n{(folder / 'output.log').read_text()}")
                left -= struck
                print(f"{name}: the same weights and winner", flush=True)
    print(f"All {arguments.kills} kills left the result unchanged.")


if __name__ == "__main__":
    main()
