"""`train.precision`, and a lone job's use of idle cores."""

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

from pipeline.agent.policy import network_tensors
from pipeline.checks.model import check_config
from pipeline.engines import products
from pipeline.engines.fused.networks import threaded
from pipeline.engines.torch.products import _is_exact
from pipeline.training.job import run_job
from tests.support.jobs import ENVS, new_job, new_learner, settled, tiny_spec

BFLOAT16 = {"precision": "bfloat16"}
SHORT_ROLLOUT = tiny_spec(algo={"batch_size": 64, "policy_kwargs": {"net_arch": [32, 32]}}, train=BFLOAT16)
IMAGES = {"id": f"{ENVS}:Shaped", "kwargs": {"observations": "image"}}


def sized(name, width, rows, **more):
    steps = {"n_steps": rows} if name == "ppo" else {"learning_starts": 48}
    return tiny_spec(name, algo={"batch_size": rows, "policy_kwargs": {"net_arch": [width, width]}, **steps}, **more)


def learned(spec):
    """Returns what one or two updates add to the weights."""
    model = new_learner(spec).model
    before = network_tensors(model.policy)
    model.learn(64)
    return np.concatenate([(own - before[name]).ravel() for name, own in network_tensors(model.policy).items()])


@pytest.mark.parametrize("has_instructions", [False, True])
def test_a_product_is_of_the_rounded_operands_and_is_summed_in_float32(monkeypatch, has_instructions):
    monkeypatch.setattr(products, "cpu_has_bfloat16", lambda: has_instructions)
    left = torch.full((32, 1024), 1 + 2**-10)  # which rounds to 1. A sum in bfloat16 would stop growing at 256.
    assert products.in_bfloat16(torch.mm, left, torch.ones(1024, 32)).unique().tolist() == [1024]


@pytest.mark.parametrize(
    "spec",
    [
        *(sized(name, 32, 32, train={"engine": "fused"}) for name in ("ppo", "sac", "droq", "crossq")),
        *(sized("sac", 32, 32, train={"engine": engine}) for engine in ("torch", "sb3")),
        tiny_spec(algo={"n_steps": 64, "batch_size": 64}, env=IMAGES),
    ],
    ids=lambda spec: f"{spec.algo.name}-{spec.train.engine}",
)
def test_an_update_in_bfloat16_is_near_that_in_float32_and_has_another_identity(spec):
    rounded = spec.replace(train=spec.train.replace(**BFLOAT16))
    ours, exact = learned(rounded), learned(spec)
    assert (ours != exact).any() and np.corrcoef(ours, exact)[0, 1] > 0.95
    assert rounded.config_key != spec.config_key


@pytest.mark.parametrize(
    "spec", [sized("ppo", 16, 64, train=BFLOAT16), sized("sac", 64, 8, train=BFLOAT16), SHORT_ROLLOUT]
)
def test_bfloat16_is_refused_where_it_would_change_nothing(spec):
    assert "This config has none" in check_config(spec).problems[0]


def test_a_cpu_without_the_instructions_is_named(monkeypatch):
    monkeypatch.setattr(products, "cpu_has_bfloat16", lambda: False)
    assert "this CPU has no bfloat16 instructions" in check_config(sized("ppo", 32, 32, train=BFLOAT16)).warnings[0]


@pytest.mark.parametrize(("engine", "width"), [("fused", 256), ("fused", 403), ("torch", 512)])
def test_a_wide_networks_weights_do_not_depend_on_its_cores(tmp_path, engine, width):
    spec, hashes = settled(sized("sac", width, 130, train={"engine": engine})), set()
    (trials := threaded._exact_calls if engine == "fused" else _is_exact).cache_clear()
    with threadpool_limits(1):  # as in a job's process
        for cores in (1, 2, 3):
            run_job(job := new_job(tmp_path / str(cores), spec), cores)
            hashes.add(job.result.weights_sha256)
    assert len(hashes) == 1 and trials.cache_info().hits and torch.get_num_threads() == 1
