"""Runs whole commands, and reads what they leave behind."""

import os
import subprocess
import sys
import time
import urllib.request
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from pipeline.cli import main
from pipeline.launch import session
from pipeline.records import Job, Selection
from tests.support.processes import ROOT

FAULTY = "env.id=tests.support.envs:Faulty"
TINY = (
    *("preset=none", "algo.n_steps=32", "algo.policy_kwargs.net_arch=[8]"),
    *("train.total_timesteps=128", "train.checkpoint_every=64"),
    *("eval.episodes=2", "eval.max_episodes=4", "eval.test_episodes=3"),
)
FLAKY = """
import errno, os
from tests.support.envs import Steady

class Flaky(Steady):
    def step(self, action):
        if self.lifetime == 1010 and os.path.exists("fault"):
            raise OSError(errno.EIO, "the rig is unplugged")
        return super().step(action)
"""
LONG = ("env.id=flaky.py:Flaky", "algo=a2c", "train.total_timesteps=1024", "train.checkpoint_every=512")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


class Runner:
    def __init__(self, server, capsys, monkeypatch):
        self._capsys = capsys
        monkeypatch.setattr(session, "ForkServer", lambda _: nullcontext(server))

    def __call__(self, *words, expect=0):
        self._capsys.readouterr()
        outcome = Outcome(main([str(word) for word in words]), *self._capsys.readouterr())
        assert outcome.status == expect, outcome.out + outcome.err
        return outcome

    def sweep(self, *words, name="sweep", expect=0):
        """Runs a tiny sweep, and returns its folder."""
        self.last = self("-m", *TINY, "n_jobs=1", *words, f"name={name}", expect=expect)
        return self.folder(name)

    def folder(self, name):
        return Path("outputs", name).resolve()


def start(folder, *words, **options):
    """Starts the command in a process of its own, as a user would."""
    return subprocess.Popen(
        [sys.executable, "-m", "pipeline", *words],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)} | options.pop("env", {}),
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options,
    )


def wait_until(condition, patience=90):
    deadline = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return found


def answer(url):
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30).read().decode()
    except OSError:
        return None


def jobs_of(folder):
    return [Job(path) for path in sorted(folder.glob("jobs/*"))]


def weights_of(folder):
    return {job.name: job.result.weights_sha256 for job in jobs_of(folder)}


def only_task(folder):
    (task,) = Selection.read(folder).tasks
    return task


def mlflow_client(root):
    from pipeline.tracking.stores.connection import MlflowClient

    uri = root if isinstance(root, str) else f"sqlite:///{root}/mlflow.db"
    return MlflowClient(uri, uri)


def mlflow_runs(root):
    client = mlflow_client(root)
    return list(client.search_runs([found.experiment_id for found in client.search_experiments()]))


def name_of(run):
    """Returns the run's name without the settings that every tiny sweep has."""
    return run.info.run_name.partition(" n_steps=32 net_arch=[8]")[0]


def artifacts_of(client, run, path=None):
    for entry in client.list_artifacts(run.info.run_id, path):
        yield from artifacts_of(client, run, entry.path) if entry.is_dir else [entry.path]
