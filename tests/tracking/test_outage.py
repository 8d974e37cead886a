"""Against a real `mlflow server`, which keeps the artifacts too."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

import pipeline
from tests.support.config import write
from tests.support.sweeps import (
    TINY,
    answer,
    artifacts_of,
    jobs_of,
    mlflow_client,
    mlflow_runs,
    only_task,
    start,
    wait_until,
)

GATED = """
import os, time
from tests.support.envs import Steady

class Gated(Steady):
    def step(self, action):
        while self.lifetime == 1100 and not os.path.exists("gate"):
            time.sleep(0.05)
        return super().step(action)
"""


@contextmanager
def mlflow_server(folder, port):
    from pipeline.tracking.stores.sqlite import ensure_store

    ensure_store(folder / "server/mlflow.db")
    options = [
        "--backend-store-uri",
        "sqlite:///mlflow.db",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", *options],
        cwd=folder / "server",
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            wait_until(lambda: answer(f"http://127.0.0.1:{port}/health"))
            yield
        finally:
            process.terminate()
    wait_until(lambda: not answer(f"http://127.0.0.1:{port}/health"))


@pytest.mark.long
def test_after_an_outage_resume_brings_every_point_and_checkpoint_there_once(runner, workdir, monkeypatch):
    monkeypatch.setenv("LOGIN", "p@ss/word")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    uri, folder = f"http://127.0.0.1:{port}", workdir / "outputs/sweep"
    write(workdir / "gated.py", GATED)
    words = ("env.id=gated.py:Gated", "train.total_timesteps=2048", "train.checkpoint_every=512", "name=sweep")
    with mlflow_server(workdir, port):
        process = start(workdir, *TINY, *words, f"tracking.uri='http://me:${{secret:LOGIN}}@127.0.0.1:{port}'")
        wait_until(lambda: any("validation/mean" in run.data.metrics for run in mlflow_runs(uri)))
    write(workdir / "gate", "")
    out, _ = process.communicate()
    assert process.returncode == 0 and "Winner" in out and "resume outputs/sweep" in out

    with mlflow_server(workdir, port):
        runner("resume", folder)
        client, (job,), (child, parent) = mlflow_client(uri), jobs_of(folder), mlflow_runs(uri)
        assert (child.info.status, parent.info.status) == ("FINISHED", "FINISHED")
        for key in ("time/fps", "validation/mean"):
            logged = sorted((m.step, m.value) for m in client.get_metric_history(child.info.run_id, key))
            assert logged == [(line["step"], line[key]) for line in job.metrics()[0] if key in line]
        files = (path for path in job.folder.rglob("[!.]*") if path.is_file())
        assert sorted(artifacts_of(client, child)) == sorted(str(path.relative_to(job.folder)) for path in files)
        assert "in 1 of 1" in runner("rerun", f"runs:/{parent.info.run_id}", f"tracking.uri={uri}").out

        assert child.info.artifact_uri.startswith("mlflow-artifacts:")
        client.copy_model_version(f"models:/{only_task(folder).model}/1", "promoted")
        assert (
            pipeline.load_agent("models:/promoted/1", tracking_uri=uri).manifest == pipeline.load_agent(folder).manifest
        )
    files = (path for place in ("outputs", "server") for path in (workdir / place).rglob("*") if path.is_file())
    assert not any(b"p@ss/word" in (content := file.read_bytes()) or b"ss%2Fword" in content for file in files)


def test_a_server_that_says_nothing_is_reported_before_the_launch(runner, monkeypatch):
    from pipeline.tracking.stores import connection

    monkeypatch.setattr(connection, "_PING_SECONDS", 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "no answer" in runner(f"tracking.uri=http://127.0.0.1:{silent.getsockname()[1]}", expect=2).err
