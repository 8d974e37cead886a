"""The choice of a GPU. torch is told that it has some, and none is used."""

import os
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from gymnasium import spaces

from pipeline.engines.devices import least_used, uses_gpu, visible_gpus
from tests.support.jobs import tiny_spec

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
