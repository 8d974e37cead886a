"""The torch engine on the CPU: parity with SB3, and no waiting for a device. `scripts/gpu_check` has the rest."""

import io
import pickle
import tracemalloc

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.buffers import NStepReplayBuffer, ReplayBuffer
from torch.overrides import TorchFunctionMode

from pipeline.checks.model import check_config
from pipeline.engines.torch.cuda_graph import map_tensors
from pipeline.learners.frame_buffer import FrameReplayBuffer, NStepFrameReplayBuffer
from pipeline.training import resume_state
from tests.support.jobs import new_learner, settled, tiny_spec
from tests.support.torch_engine import CASES, assert_resumes_exactly, assert_trains_as_sb3, pixels, spec_of


@pytest.fixture(autouse=True)
def _unvalidated(monkeypatch):
    """As in a job. Validating a distribution's arguments reads them."""
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", False)


@pytest.mark.parametrize("case", CASES)
def test_it_trains_the_weights_and_logs_the_metrics_that_sb3_does(case):
    assert_trains_as_sb3(case, "cpu")


class NoReads(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        assert function.__name__ not in ("item", "__bool__", "__float__", "tolist", "numpy", "cpu", "nonzero")
        return function(*arguments, **(options or {}))


@pytest.mark.parametrize("case", ["a2c", "ppo", "dqn", "sac"])
def test_a_gradient_step_reads_nothing_back_from_the_device(case):
    model, calls = new_learner(spec_of(case, "torch")).model, []

    def watched(*arguments):
        with NoReads():
            calls.append(model.gradient_step(*arguments))
        return calls[-1]

    model.run_gradient_step = watched
    model.learn(64)
    assert calls


def test_a_policy_of_the_users_own_keeps_its_tensors_layout_and_its_optimisers_groups():
    algo = {"policy": "tests.support.torch_engine:OwnPolicy"}
    model = new_learner(tiny_spec(env=pixels(), algo=algo, train={"engine": "torch"})).model
    model.learn(1)
    assert [group["weight_decay"] for group in model.policy.optimizer.param_groups] == [0.1, 0]


def test_the_weights_do_not_depend_on_the_cores():
    def trained(cores):
        learner = new_learner(spec_of("ppo in shards", "torch"))
        learner.envs.cores = cores
        learner.model.learn(1)
        return learner.snapshot().weights_sha256, learner.model.rollout.observations.dtype

    assert trained(1) == trained(3) == (trained(1)[0], torch.uint8)


@pytest.mark.parametrize("case", ["ppo", "dqn", "sac"])
def test_it_resumes_exactly(tmp_path, case):
    assert_resumes_exactly(tmp_path / "state", case)


@pytest.mark.parametrize(
    ("name", "changes", "engine"),
    [
        ("ppo", {"env": pixels()}, "torch"),
        ("sac", {"algo": {"policy_kwargs": {"net_arch": [1024, 1024]}}}, "torch"),
        ("qrdqn", {"env": pixels()}, "sb3"),
        ("ppo", {"algo": {"policy_kwargs": {"activation_fn": "gelu"}}}, "sb3"),
    ],
)
def test_auto_takes_it_for_cnns_and_wide_mlps(name, changes, engine):
    assert settled(tiny_spec(name, **changes)).train.engine == engine


def test_cuda_graphs_are_refused_where_they_cannot_work():
    (problem,) = check_config(tiny_spec(env=pixels(), train={"cuda_graphs": True})).problems
    assert problem.startswith("train.cuda_graphs: it does not work with a train.device other than cuda")


def filled(buffers, stack, n_envs, steps, length, size=8):
    """Each gets the same transitions, of stacked frames, in episodes of that length."""
    generator, frames = np.random.default_rng(0), np.zeros((n_envs, stack, size, size), np.uint8)
    for step in range(steps):
        new = generator.integers(256, size=(2, n_envs, 1, size, size), dtype=np.uint8)
        after, dones = np.concatenate([frames[:, 1:], new[0]], 1), (step + np.arange(n_envs)) % length == 0
        for buffer in buffers:
            infos = [{"TimeLimit.truncated": step % 2 == 0}] * n_envs
            buffer.add(frames, after, np.zeros(n_envs), np.full(n_envs, step), dones, infos)
        frames = np.where(dones[:, None, None, None], np.concatenate([0 * frames[:, 1:], new[1]], 1), after)


def image(stack, size=8):
    return spaces.Box(0, 255, (stack, size, size), np.uint8)


@settings(max_examples=25)
@given(st.integers(1, 5), st.integers(1, 3), st.integers(1, 60), st.integers(1, 9), st.sampled_from([1, 3]))
def test_the_frame_buffer_gives_sb3s_samples_also_after_it_is_saved(stack, n_envs, steps, length, n_steps):
    kinds = (ReplayBuffer, FrameReplayBuffer) if n_steps == 1 else (NStepReplayBuffer, NStepFrameReplayBuffer)
    options = {"device": "cpu", "n_envs": n_envs} | ({"n_steps": n_steps} if n_steps > 1 else {})
    theirs = kinds[0](24, image(stack), spaces.Discrete(2), **options)
    ours = kinds[1](24, image(stack), spaces.Discrete(2), budget=1, **options)
    filled([theirs, ours], stack, n_envs, steps, length)
    filled([theirs, ours := pickle.loads(pickle.dumps(ours))], stack, n_envs, steps // 2, length)

    def sampled(buffer):
        np.random.seed(0)
        return map_tensors(torch.Tensor.tolist, buffer.sample(16))

    assert sampled(ours) == sampled(theirs)


class Discarding(io.RawIOBase):
    size = 0

    def write(self, content):
        self.size += memoryview(content).nbytes
        return memoryview(content).nbytes


@pytest.mark.parametrize("stack", [1, 4, 7])
def test_each_frame_is_stored_once_and_saving_copies_none(stack):
    learner = new_learner(tiny_spec("dqn", env=pixels()))
    learner.model.replay_buffer = buffer = FrameReplayBuffer(400, image(stack, 84), spaces.Discrete(2), budget=400)
    filled([buffer], stack, n_envs=1, steps=1000, length=50, size=84)
    frames = 400 * 84 * 84
    tracemalloc.start()
    resume_state._Pickler(file := Discarding(), learner).dump(buffer)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert frames < file.size < 1.1 * frames and peak < 0.2 * frames
    assert len(buffer.stores[""].frames) < 1.3 * 400  # a GPU gives it all of that at once
