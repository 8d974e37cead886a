"""Asynchronous workers, as real processes."""

import os
import re
import signal
from contextlib import closing

import numpy as np
import pytest
import torch
from stable_baselines3.common.running_mean_std import RunningMeanStd
from torch import nn

from pipeline.errors import RunError, Stopped
from pipeline.learners.a3c.parameter_server import RESTARTS, RemoteWorker
from pipeline.learners.a3c.shared_gradients import SharedGradients
from pipeline.processes import Child
from pipeline.training.job import run_job
from tests.support.games import GAMES
from tests.support.jobs import ENVS, new_job, new_learner, tiny_spec
from tests.support.processes import is_running
from tests.support.sweeps import wait_until


def network(order, width=3):
    parts = {"a": nn.Linear(3, width), "b": nn.Linear(3, 3), "norm": nn.BatchNorm1d(3)}
    built = nn.ModuleDict([(name, parts[name]) for name in order])
    built.register_buffer("big", torch.tensor([2**60 + 1]))  # a float would round it
    return built


def test_reordered_parameters_and_integer_buffers_synchronise(tmp_path):
    shared, local = network(["a", "b", "norm"]), network(["norm", "b", "a"])
    ours = SharedGradients(shared, {}, tmp_path / "box")
    theirs = SharedGradients(local, {}, tmp_path / "box", ours.layout)
    shared.big += 2
    ours.write_weights()
    theirs.read_weights()
    assert all(tensor.equal(local.state_dict()[name]) for name, tensor in shared.state_dict().items())

    local.norm(local.a(torch.randn(4, 3))).square().sum().backward()
    local.big = local.big + 1
    shared.norm.num_batches_tracked += 5  # by other workers, meanwhile
    ours.read_gradients(theirs.write_gradients())
    assert shared.a.weight.grad.equal(local.a.weight.grad) and shared.b.weight.grad is None
    assert shared.big.item() == 2**60 + 4 and shared.norm.num_batches_tracked.item() == 6
    torch.testing.assert_close(shared.norm.running_mean, local.norm.running_mean)


@pytest.mark.parametrize(
    ("local", "message"),
    [
        (network(["a", "b", "norm"], width=4), r"a.bias is float32 \(4,\) in a worker's network, but float32 \(3,\)"),
        (network(["a", "b", "norm"]).double(), "a.bias is float64"),
        (network(["a", "norm"]), "b.bias is missing"),
    ],
)
def test_a_mismatched_tensor_is_named(tmp_path, local, message):
    layout = SharedGradients(network(["a", "b", "norm"]), {}, tmp_path / "box").layout
    with pytest.raises(RunError, match=message):
        SharedGradients(local, {}, tmp_path / "box", layout)


def test_the_shared_statistics_are_those_of_all_workers_samples(tmp_path):
    shared, whole, pairs = RunningMeanStd(shape=(2,)), RunningMeanStd(shape=(2,)), []
    for name in "ab":
        ours, local = SharedGradients(nn.Identity(), {"x": shared}, tmp_path / name), RunningMeanStd(shape=(2,))
        pairs.append((ours, SharedGradients(nn.Identity(), {"x": local}, tmp_path / name, ours.layout), local))
    for samples in np.random.default_rng(0).normal(100, 3, (4, 2, 5, 2)):
        for (ours, theirs, local), own in zip(pairs, samples, strict=True):
            ours.write_weights()
            theirs.read_weights()
            local.update(own)
            whole.update(own)
        for ours, theirs, _ in pairs:
            ours.read_gradients(theirs.write_gradients())
    assert np.allclose([shared.mean, shared.var], [whole.mean, whole.var]) and np.isclose(shared.count, whole.count)


def test_one_workers_gradient_is_a2cs(warm_server, tmp_path):
    settings = {"algo": {"ent_coef": 0.01, "gae_lambda": 0.9}, "env": {"n_envs": 3}}
    shared = new_learner(tiny_spec("a3c", **settings))
    with closing(RemoteWorker(shared, 0, warm_server.address, tmp_path, pytest.fail)) as post:
        assert post.receive().steps == 24
        sent = {name: parameter.grad.clone() for name, parameter in shared.model.policy.named_parameters()}
    a2c = new_learner(tiny_spec("a2c", **settings, train={"engine": "sb3"}, seed=post.seed)).model
    a2c.policy.load_state_dict(shared.model.policy.state_dict())
    a2c.learn(1)
    for name, parameter in a2c.policy.named_parameters():
        assert parameter.grad.any()
        torch.testing.assert_close(sent[name], parameter.grad)


def started(server, job):
    child = Child(server.address, run_job, job.log_file)
    child.ask(job, 1)
    return child


def workers_of(job):
    text = job.log_file.read_text() if job.log_file.exists() else ""
    return [int(pid) for pid in re.findall(r"Worker \d is process (\d+)", text)]


def test_a_paused_worker_stalls_nobody_and_a_killed_one_is_replaced(warm_server, tmp_path):
    env, algo = {"id": f"{GAMES}:Relay", "n_envs": 2, "normalize": True}, {"workers": 3, "learning_rate": 0.01}
    train = {"total_timesteps": 1600, "checkpoint_every": 800}
    job = new_job(tmp_path, tiny_spec("a3c", algo=algo, env=env, train=train, policies="separate"))
    with started(warm_server, job) as child:
        paused, killed, _ = wait_until(lambda: len(found := workers_of(job)) == 3 and found)
        os.kill(paused, signal.SIGSTOP)
        os.kill(killed, signal.SIGKILL)
        child.answer()
        assert not any(map(is_running, workers_of(job)))
    assert job.result.status == "finished" and job.result.test_mean == 11 / 3
    (warning,) = job.result.warnings
    assert "worker 1 failed" in warning and "SIGKILL" in warning and len(workers_of(job)) == 4


def test_restarts_are_bounded_and_the_traceback_is_kept(warm_server, tmp_path):
    job = new_job(
        tmp_path, tiny_spec("vpg", algo={"workers": 2}, env={"id": f"{ENVS}:Faulty", "kwargs": {"fault": "raise"}})
    )
    with started(warm_server, job) as child:
        with pytest.raises(RunError, match=f"after {RESTARTS} restarts: .*envs.py"):
            child.answer()
        assert not any(map(is_running, workers_of(job)))
    assert "Traceback" in job.log_file.read_text() and len(workers_of(job)) <= 2 * (1 + RESTARTS)


def test_a_resume_says_that_it_is_not_exact(warm_server, tmp_path):
    job = new_job(
        tmp_path, tiny_spec("a3c", algo={"workers": 2}, train={"total_timesteps": 1200, "checkpoint_every": 600})
    )
    with started(warm_server, job) as child:
        wait_until(lambda: workers_of(job))
        os.kill(child.pid, signal.SIGTERM)
        with pytest.raises(Stopped):
            child.answer()
    job.reopen()
    with started(warm_server, job) as child:
        child.answer()
    assert job.result.exact is False and "bit-reproducible" in job.result.warnings[0]
