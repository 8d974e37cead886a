"""The choice of a GPU. torch is told that it has some, and none is used."""

import os
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from gymnasium import spaces

from pipeline.checks.model import check_config
from pipeline.engines.devices import least_used, uses_gpu, visible_gpus
from pipeline.errors import RunError
from pipeline.processes import server
from pipeline.training.job import run_job
from tests.support.jobs import ENVS, finished_job, new_job, tiny_spec

IMAGE, VECTOR = spaces.Box(0, 255, (3, 36, 36), np.uint8), spaces.Box(0, 1, (4,))


@pytest.mark.parametrize(
    ("count", "space", "expected"),
    [(2, IMAGE, True), (2, spaces.Dict(eye=IMAGE, arm=VECTOR), True), (2, VECTOR, False), (0, IMAGE, False)],
)
def test_auto_takes_a_gpu_only_for_convolutions(monkeypatch, count, space, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    assert uses_gpu(tiny_spec(), space) is expected


def test_jobs_spread_over_the_visible_gpus_and_take_the_place_of_one_that_ends(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, 5")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    gpus = visible_gpus()

    def place(job):
        job.enter_context(least_used(gpus))
        return os.environ["CUDA_VISIBLE_DEVICES"]

    with ExitStack() as others:
        with ExitStack() as brief:
            assert [place(others), place(brief), place(others)] == ["3", "5", "3"]
        assert [place(others), place(others)] == ["5", "5"]


@pytest.fixture
def old_driver(monkeypatch, warm_server):
    """torch counts a card, as it does with an old driver, and an operation on it really fails."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(server, "origin", warm_server.address)


def test_a_card_that_fails_is_refused_under_cuda(old_driver, tmp_path):
    (problem,) = check_config(spec := tiny_spec(train={"device": "cuda"})).problems
    assert "GPU 99 cannot be used" in problem and "Update the NVIDIA driver" in problem
    job = new_job(tmp_path, tiny_spec())
    job.write_config(job.spec.replace(train=job.spec.train.replace(device=spec.train.device)))
    with pytest.raises(RunError, match="GPU 99 cannot be used"):  # as on a node, which the check could not see
        run_job(type(job)(job.folder))


def test_a_card_that_fails_gets_a_warning_and_the_cpu_under_auto(old_driver, tmp_path):
    job = finished_job(tmp_path, tiny_spec(env={"id": f"{ENVS}:Shaped", "kwargs": {"observations": "image"}}))
    assert "trains on the CPU" in job.result.warnings[0] and job.has_finished


def test_divergence_keeps_its_explanation_when_it_arrives_as_a_device_side_assertion(tmp_path, monkeypatch):
    def failing(*_, **__):
        raise RuntimeError("CUDA error: device-side assert triggered")

    job = new_job(tmp_path, tiny_spec(train={"engine": "sb3"}))
    monkeypatch.setattr("stable_baselines3.PPO.train", failing)
    with pytest.raises(RunError, match="diverged to NaN.*Lower algo.learning_rate"):
        run_job(job)
