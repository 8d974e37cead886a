"""These tests use a real `mlflow server`, which keeps the artifacts too."""

import os
import select
import socket
import socketserver
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

import pipeline
from tests.support.config import write
from tests.support.sweeps import (
    answer,
    artifacts_of,
    jobs_of,
    mlflow_client,
    mlflow_runs,
    only_task,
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


@pytest.fixture
def server_port(workdir):
    from pipeline.tracking.stores.sqlite import ensure_store

    ensure_store(workdir / "server/mlflow.db")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"--backend-store-uri sqlite:///mlflow.db --host 127.0.0.1 --port {port} --workers 1".split()
    with subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", *options],
        cwd=workdir / "server",
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            wait_until(lambda: answer(f"http://127.0.0.1:{port}/health"), patience=240)
            yield port
        finally:
            process.terminate()


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to the server. Closing it is an outage, and saves starting the server a second time."""

    allow_reuse_address, is_open = True, True

    def __init__(self, port, server_port):
        super().__init__(("127.0.0.1", port), None)
        self.port, self.server_port = self.server_address[1], server_port

    def finish_request(self, client, _):
        with socket.create_connection(("127.0.0.1", self.server_port)) as server, suppress(OSError):
            while self.is_open:
                for source in select.select([client, server], [], [], 0.1)[0]:
                    if not (data := source.recv(65536)):
                        return
                    (server if source is client else client).sendall(data)

    def cut(self):
        self.is_open = False
        self.shutdown()
        self.server_close()


@contextmanager
def relay_to(server_port, port=0):
    relay = Relay(port, server_port)
    with ThreadPoolExecutor() as threads:
        threads.submit(relay.serve_forever, 0.1)
        try:
            yield relay
        finally:
            relay.cut()


@pytest.mark.slow
def test_after_an_outage_resume_brings_every_point_and_checkpoint_there_once(runner, workdir, server_port, monkeypatch):
    def cut_during_training():
        try:
            wait_until(lambda: any("validation/mean" in run.data.metrics for run in mlflow_runs(uri)), patience=240)
            relay.cut()
        finally:
            write(workdir / "gate", "")

    monkeypatch.setenv("LOGIN", "p@ss/word")
    write(workdir / "gated.py", GATED)
    words = ("env.id=gated.py:Gated", "algo=a2c", "train.engine=sb3")
    words += ("train.total_timesteps=2048", "train.checkpoint_every=512")
    with relay_to(server_port) as relay, ThreadPoolExecutor() as threads:
        uri = f"http://127.0.0.1:{relay.port}"
        outage = threads.submit(cut_during_training)
        folder = runner.sweep(*words, f"tracking.uri='http://me:${{secret:LOGIN}}@127.0.0.1:{relay.port}'")
        outage.result()
    assert only_task(folder).best and "resume outputs/sweep" in runner.last.out + runner.last.err
    assert {run.info.status for run in mlflow_runs(f"http://127.0.0.1:{server_port}")} == {"RUNNING"}

    with relay_to(server_port, relay.port):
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
