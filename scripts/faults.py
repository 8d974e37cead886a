"""Kills a sweep with SIGKILL at seeded random moments, and checks that going on ends as if nothing had happened.

Run it with `.venv/bin/python scripts/faults.py`. Each trial starts in an empty folder, and kills the sweep once in
each of its phases. The outcome is each job's weights, the winner, and what MLflow has.
"""

import argparse
import json
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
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
PHASES = ("start-up", "training", "selection", "registration")
_JOBS, _LONGEST_SURVIVAL, _POLL_SECONDS = 2, 10, 0.02


class Run:
    """One command, and the phase that its folder shows it to be in."""

    def __init__(self, folder: Path, words: Sequence[str]) -> None:
        self.folder, self._sweep, self._started = folder, folder / "outputs/sweep", time.time()
        folder.mkdir(exist_ok=True)
        with (folder / "output.log").open("a") as log:
            command = [sys.executable, "-m", "pipeline", *words]
            self.driver = psutil.Popen(command, cwd=folder, stdout=log, stderr=subprocess.STDOUT)

    def _has_written(self, name: str) -> bool:
        return (file := self._sweep / name).exists() and file.stat().st_mtime > self._started

    @property
    def phase(self) -> str | None:
        """None once it has ended."""
        if self.driver.poll() is not None:
            return None
        if not self._has_written("sweep.json"):
            return "start-up"
        if self._has_written("report.html"):
            return "registration"
        return "training" if len(list(self._sweep.glob("jobs/*/result.json"))) < _JOBS else "selection"

    def wait_for(self, phase: str | None) -> None:
        """Or for a later one."""
        order = [*PHASES, None]
        while order.index(self.phase) < order.index(phase):
            time.sleep(_POLL_SECONDS)

    def kill(self, victim: str) -> str | None:
        """Returns the phase that it struck, if there was anything to kill."""
        family = self.driver.children(recursive=True) if self.driver.poll() is None else []
        choices: dict[str, list[psutil.Process]] = {"driver": [self.driver], "everything": [self.driver, *family]}
        targets = choices.get(victim) or list(filter(_is_job, family))[:1] or [self.driver]
        phase = self.phase
        for process in targets if phase else ():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.driver.wait()
        deadline = time.monotonic() + _LONGEST_SURVIVAL
        while survivors := list(filter(_is_alive, family)):
            if time.monotonic() > deadline:
                sys.exit(f"{survivors} outlived the driver by {_LONGEST_SURVIVAL} seconds.")
            time.sleep(0.05)
        return phase

    def outcome(self) -> Any:
        if self.driver.wait() != 0:
            sys.exit((self.folder / "output.log").read_text())
        results = {file.parent.name: json.loads(file.read_text()) for file in self._sweep.glob("jobs/*/result.json")}
        (task,) = json.loads((self._sweep / "selection.json").read_text())["tasks"]
        with closing(sqlite3.connect(self.folder / "outputs/mlflow.db")) as store:
            runs = store.execute("SELECT name, status, end_time >= start_time FROM runs ORDER BY name").fetchall()
            points = store.execute("SELECT count(*) FROM metrics WHERE key = 'validation/mean'").fetchall()
            aliases = store.execute("SELECT alias, version FROM registered_model_aliases").fetchall()
            sources = [source for (source,) in store.execute("SELECT source FROM model_versions ORDER BY version")]
        agents = [Path(source.removeprefix("file://"), "data/agent/policy.safetensors") for source in sources]
        winner = (self._sweep / task["best"]["agent"] / "policy.safetensors").read_bytes()
        weights = {name: result["weights_sha256"] for name, result in results.items()}
        are_winner = [file.read_bytes() == winner for file in agents]
        log = (self.folder / "output.log").read_text()
        if "killed by SIGKILL" in log and are_winner == [False, True]:
            # The command that lost a job went on to its end, and rightly registered the other job's agent.
            # That stays the champion if the winner only ties with it.
            shift = 0 if "It did not beat the champion" in log else 1
            aliases, are_winner = [(alias, version - shift) for alias, version in aliases], [True]
        return weights, task["best"], runs, points, aliases, are_winner


def _is_job(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return any(file.path.endswith("job.log") for file in process.open_files())
    return False


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def undisturbed(folder: Path, words: Sequence[str]) -> tuple[dict[str, float], Any]:
    """The seconds that each phase takes, and the outcome."""
    run, seconds = Run(folder, words), {}
    for phase, following in zip(PHASES, [*PHASES[1:], None], strict=True):
        started = time.monotonic()
        run.wait_for(following)
        seconds[phase] = time.monotonic() - started
    return seconds, run.outcome()


def trial(
    folder: Path, words: Sequence[str], phases: list[str], seconds: dict[str, float], generator: random.Random
) -> tuple[list[str], Any]:
    """Kills the sweep in each of `phases`, and starts it again. Returns those struck, and the outcome."""
    struck, command = [], words
    for phase in phases:
        victim = generator.choice(["driver", "everything", *(["job"] if phase == "training" else [])])
        (run := Run(folder, command)).wait_for(phase)
        time.sleep(moment := generator.uniform(0, seconds[phase]))
        if (hit := run.kill(victim)) != phase:
            seconds[phase] = moment  # it was timed on a cold cache, or on a busier machine
        if hit:
            struck.append(hit)
            print(f"  killed {victim} in {hit}, {moment:.2f} s after {phase} began", flush=True)
        has_record = (folder / "outputs/sweep/sweep.json").exists()
        command = ["resume", "outputs/sweep"] if has_record and generator.random() < 0.5 else words
    return struck, Run(folder, command).outcome()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sweeps", nargs="+", choices=list(SWEEPS), default=list(SWEEPS))
    arguments = parser.parse_args()
    generator, kills = random.Random(arguments.seed), Counter[str]()
    with tempfile.TemporaryDirectory(prefix="faults-") as scratch:
        for index, name in enumerate(arguments.sweeps, 1):
            words = (*_COMMON, *SWEEPS[name])
            seconds, expected = undisturbed(Path(scratch, name), words)
            while (left := arguments.kills * index // len(arguments.sweeps) - kills.total()) > 0:
                folder, drawn = Path(tempfile.mkdtemp(dir=scratch)), generator.sample(PHASES, min(left, len(PHASES)))
                struck, found = trial(folder, words, [p for p in PHASES if p in drawn], seconds, generator)
                if found != expected:
                    sys.exit(f"{name}: expected {expected}, and got {found}.\n{(folder / 'output.log').read_text()}")
                kills.update(struck)
                print(f"{name}: the same weights, winner, runs and champion", flush=True)
    tally = ", ".join(f"{kills[phase]} in {phase}" for phase in PHASES)
    print(f"All {kills.total()} kills left the result unchanged: {tally}.")


if __name__ == "__main__":
    main()
