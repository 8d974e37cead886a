"""The pyfunc model, away from this package."""

import json
import os
import socket
import subprocess
import sys
import urllib.request
import venv
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import pipeline
from pipeline.tracking.model import save_model
from tests.support.config import write
from tests.support.jobs import stored_agent, tiny_spec
from tests.support.sweeps import answer, wait_until

ENCODER = """
import psutil
from stable_baselines3.common.torch_layers import FlattenExtractor

class Encoder(FlattenExtractor):
    pass
"""
PREDICT = "import mlflow.pyfunc as p; print(p.load_model('model').predict([[0.1, 0.2, 0.3]] * 2).tolist())"
ROWS = np.random.default_rng(0).normal(size=(400, 3, 3))

pytestmark = pytest.mark.slow


@pytest.fixture
def agent(workdir):
    """It is saved as `model`. It has memory, and a network of the user's own that imports another package."""
    file = write(workdir / "encoder.py", ENCODER)
    kwargs = {"features_extractor_class": "encoder.py:Encoder"}
    spec = tiny_spec(algo={"policy_kwargs": kwargs}, env={"id": "Pendulum-v1", "frame_stack": 2})
    stored_agent(workdir / "stored", spec)
    save_model(workdir / "stored", workdir / "model")
    file.unlink()
    return pipeline.load_agent(workdir / "stored")


def episode(agent, rows):
    agent.reset()
    return [agent.act(row) for row in rows]


def assert_it_predicts(agent, python, program):
    out = subprocess.run([python, "-I", "-c", program], capture_output=True, text=True)
    assert out.returncode == 0, out.stderr
    np.testing.assert_allclose(json.loads(out.stdout), episode(agent, [[0.1, 0.2, 0.3]] * 2), atol=1e-6)


def test_it_needs_only_its_requirements(agent, workdir):
    pending, allowed = (workdir / "model/requirements.txt").read_text().split(), set()
    assert f"psutil=={metadata.version('psutil')}" in pending
    while pending:
        wanted = Requirement(pending.pop())
        if (name := canonicalize_name(wanted.name)) not in allowed and (not wanted.marker or wanted.marker.evaluate()):
            allowed.add(name)
            pending += metadata.requires(name) or []
    owners = metadata.packages_distributions().items()
    hidden = {module for module, names in owners if allowed.isdisjoint(map(canonicalize_name, names))} | {"pipeline"}
    assert {"hydra", "numba"} <= hidden
    assert_it_predicts(agent, sys.executable, f"import sys; sys.modules.update(dict.fromkeys({hidden})); {PREDICT}")


@pytest.mark.long
def test_it_loads_in_a_new_venv(agent, workdir):
    venv.create(workdir / "venv", with_pip=True)
    python = workdir / "venv/bin/python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "-r", "model/requirements.txt"], check=True)
    assert_it_predicts(agent, python, PREDICT)


def test_threads_get_their_own_answers(agent):
    from mlflow.pyfunc import load_model

    model, expected = load_model("model"), [episode(agent, rows) for rows in ROWS]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            np.testing.assert_array_equal(list(pool.map(model.predict, ROWS)), expected)
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.long
def test_mlflow_serves_it_to_eight_clients(agent):
    def ask(rows):
        body, kind = json.dumps({"inputs": rows.tolist()}).encode(), {"Content-Type": "application/json"}
        return json.loads(answer(urllib.request.Request(f"{url}/invocations", body, kind)))["predictions"]

    with socket.create_server(("127.0.0.1", 0)) as probe:
        url = f"http://127.0.0.1:{(port := probe.getsockname()[1])}"
    command = ["mlflow", "models", "serve", "-m", "model", "--env-manager", "local", "-h", "127.0.0.1", "-p", str(port)]
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"  # noqa: PTH120
    with subprocess.Popen(command, env=os.environ | {"PATH": path}, start_new_session=True) as server:
        try:
            wait_until(lambda: answer(f"{url}/ping") is not None)
            with ThreadPoolExecutor(8) as pool:
                np.testing.assert_allclose(list(pool.map(ask, ROWS)), [episode(agent, r) for r in ROWS], atol=1e-6)
        finally:
            os.killpg(server.pid, 15)
