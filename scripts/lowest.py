"""Installs the lowest versions that pyproject.toml allows into a venv of their own, and runs smoke sweeps there.

The venv is of the Python that runs this script. What the direct dependencies need in turn is at its newest.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
import venv
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # pytest brings it

ROOT = Path(__file__).resolve().parents[1]
EXTRAS = ["minigrid", "multiagent", "search", "slurm", "tensorboard", "video"]
LATER_EXTRAS = ["atari", "onnx"]  # these raise bounds of the core, which must be tried at its own first
PATIENCE = 900  # seconds for one command
SMOKE = "experiment=smoke preset=none train.total_timesteps=256 train.checkpoint_every=128 eval.max_episode_steps=50"
SHORT = f"-m {SMOKE} algo.n_steps=64"
SIGNALS = shlex.quote(f"env.id={ROOT / 'docs/examples/signals.py'}:Signals")
KUHN = shlex.quote(f"env.id={ROOT / 'docs/examples/kuhn.py'}:Kuhn")
SWEEPS = {
    "a2c and ppo, on both engines": f"{SHORT} algo=a2c,ppo train.engine=fused,sb3 name=first",
    "dqn, qrdqn, trpo, acktr, vpg and a3c": f"-m {SMOKE} algo=dqn,qrdqn,trpo,acktr,vpg,a3c name=discrete",
    "continuous actions": f"-m {SMOKE} algo=sac,td3,tqc,crossq,droq env=pendulum env.normalize=true name=continuous",
    "recurrent_ppo": f"{SHORT} algo=recurrent_ppo algo.n_epochs=1 name=memory",
    "MiniGrid": f"{SHORT} algo=a2c env=minigrid name=minigrid",
    "several agents": f"{SHORT} {SIGNALS if sys.version_info < (3, 11) else 'env=simple_spread'} name=several",
    "submitit": f"{SHORT} hydra/launcher=submitit_local name=submitit",
    "search": f"{SHORT} algo=a2c 'algo.learning_rate=tag(log,interval(1e-4,1e-1))' algo.gamma=0.9,0.99 "
    "search.trials=12 search.finalists=1 search.fresh_seeds=2 name=search",
    "more seeds, and event files": "resume outputs/first seed=1 tracking.tensorboard=true",
    "extend": "extend outputs/first train.total_timesteps=512 name=longer",
    "a game": f"{SHORT} {KUHN} env.n_envs=2 name=game",
    "evaluate": "evaluate outputs/first eval.episodes=3 eval.max_episodes=3 eval.test_episodes=3",
    "play to a gif": "play outputs/first --video run.gif",
    "play to an mp4": "play outputs/first --video run.mp4",
    "export to sb3": "export outputs/first --format sb3 --out sb3",
}
API = """
import mlflow, pipeline, stable_baselines3
sweep = pipeline.run({"experiment": "smoke", "algo": "a2c"})
selection = sweep.selection
assert not selection.failed and all(map(len, [sweep.results(), sweep.curves(), sweep.episodes()]))
champion, observation = f"models:/{selection.tasks[0].model}@champion", [0.0, 0.1, 0.0, -0.1]
action = pipeline.load_agent(champion).act(observation)
mlflow.set_tracking_uri("sqlite:///outputs/mlflow.db")
assert mlflow.pyfunc.load_model(champion).predict([observation])[0] == action
stable_baselines3.A2C.load("sb3/model.zip")
"""
# An old exporter can write a graph that fails only when it is run, as these tests do.
ONNX_TESTS = [
    "tests/exchange/test_exports.py",
    "tests/exchange/test_wrappers.py",
    "tests/algos/test_more_algorithms.py",
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--venv", type=Path, default=ROOT / ".venv-lowest", help="made anew (default: .venv-lowest)")
    folder = parser.parse_args().venv.resolve()
    if folder == Path(sys.prefix).resolve() or (folder.exists() and not (folder / "pyvenv.cfg").exists()):
        parser.error(f"--venv: {folder} would be erased. Name a new folder, or a venv that is not in use.")
    venv.create(folder, clear=True, symlinks=True, with_pip=True)
    trial = Trial(folder / "bin" / "python", Path(tempfile.mkdtemp(prefix="lowest-")))
    subprocess.run([trial.python, "-m", "pip", "install", "--quiet", "uv"], check=True)

    trial.install(EXTRAS)
    trial.step("private names", trial.test, "tests/test_private_names.py")
    for name, words in SWEEPS.items():
        trial.step(name, trial.command, words)
    trial.step("interrupt and resume", trial.resume)
    trial.step("Python, and the champion", trial.run, "-c", API)
    trial.step("ui", trial.ui)

    trial.install(EXTRAS + LATER_EXTRAS)
    trial.step("Atari", trial.command, f"{SHORT} algo=a2c env=pong env.n_envs=1 env.max_episode_steps=100")
    trial.step("export to onnx", trial.command, "export outputs/first --format onnx --out onnx")
    trial.step("onnx acts as the agent does", trial.test, *ONNX_TESTS)

    if trial.failed:
        print(f"Failed: {'; '.join(trial.failed)}. The sweeps are in {trial.folder}.")
        return 1
    shutil.rmtree(trial.folder)
    print("The lowest versions work.")
    return 0


def pins(extras: list[str]) -> list[str]:
    """Each lower bound as an exact version, so that a conflict is an error. An extra's bound replaces the core's."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    found = {}
    for line in project["dependencies"] + [line for name in extras for line in project["optional-dependencies"][name]]:
        if not (parts := re.fullmatch(r"([\w.\[\]-]+)(?:>=([\w.]+))?[^;]*(;.*)?", line)):
            sys.exit(f"pyproject.toml: {line} cannot be read.")
        name, lowest, marker = parts.groups("")
        if lowest:
            found[name.partition("[")[0]] = f"{name}=={lowest}{marker}"
        elif name.partition("[")[0] not in found:
            sys.exit(f"pyproject.toml: {line} needs a lower bound, written first, with >=.")
    return list(found.values())


class Trial:
    def __init__(self, python: Path, folder: Path) -> None:
        self.python, self.folder, self.failed = python, folder, list[str]()
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("MLFLOW_", "PYTHON"))}
        self.environment = kept | {"XDG_CACHE_HOME": str(folder / "cache"), "MLFLOW_DISABLE_TELEMETRY": "true"}

    def install(self, extras: list[str]) -> None:
        wanted = pins(extras)
        print("Installing", *wanted, flush=True)
        command = [str(self.python), "-m", "uv", "pip", "install", "--quiet", "--python", str(self.python)]
        command += ["--editable", f"{ROOT}[{','.join(extras)}]", "pytest", "hypothesis", *wanted]
        if subprocess.run(command).returncode:
            sys.exit("The lowest versions cannot be installed together.")

    def step(self, name: str, action: Callable[..., None], *arguments: str) -> None:
        started, outcome = time.monotonic(), "ok"
        try:
            action(*arguments)
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            outcome = f"FAILED: {error}\n{(self.folder / 'log').read_text(errors='replace')[-4000:]}"
            self.failed.append(name)
        print(f"{name} ({time.monotonic() - started:.0f} s): {outcome}", flush=True)

    @contextmanager
    def started(self, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
        with (self.folder / "log").open("wb") as log:
            command = [str(self.python), *arguments]
            with subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=log, stderr=log) as process:
                try:
                    yield process
                finally:
                    process.terminate()

    def run(self, *arguments: str) -> None:
        with self.started(*arguments) as process:
            if status := process.wait(PATIENCE):
                raise RuntimeError(f"exit status {status}")

    def command(self, words: str) -> None:
        self.run("-m", "pipeline", *shlex.split(words))

    def test(self, *files: str) -> None:
        self.run("-m", "pytest", "-q", "--tb=short", "--disable-warnings", *(str(ROOT / file) for file in files))

    def resume(self) -> None:
        words = f"{SMOKE} algo=a2c train.engine=sb3 train.total_timesteps=6000 train.checkpoint_every=2000 name=halted"
        with self.started("-m", "pipeline", *words.split()) as process:
            wait_until(process, lambda: any(self.folder.glob("outputs/halted/jobs/*/checkpoints/[!.]*")))
        if process.returncode != 143:
            raise RuntimeError(f"exit status {process.returncode} after SIGTERM")
        self.command("resume outputs/halted")

    def ui(self) -> None:
        def serves_the_store() -> bool:
            if address := re.search(r"http://127\.0\.0\.1:\d+", (self.folder / "log").read_text()):
                page = f"{address[0]}/api/2.0/mlflow/experiments/get?experiment_id=1"
                with suppress(OSError), direct.open(page, timeout=10) as answer:
                    return "experiment" in json.load(answer)
            return False

        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with self.started("-m", "pipeline", "ui", "--port", "0") as process:
            wait_until(process, serves_the_store)


def wait_until(process: subprocess.Popen[bytes], condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE / 5
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError("it never got going")
        time.sleep(0.1)


if __name__ == "__main__":
    sys.exit(main())
