"""Wrappers inside an ONNX graph. Each export compares itself with the agent on the raw env, or fails."""

import os

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest

from pipeline.agent.agent import Agent
from pipeline.errors import RunError
from pipeline.exchange.export import wrappers
from pipeline.exchange.export.write import export
from tests.support.jobs import ENVS, stored_agent, tiny_spec

pytestmark = pytest.mark.slow
RESCALED = {"RescaleAction": {"min_action": 10, "max_action": 12}}
PENDULUM = {"id": "Pendulum-v1", "max_episode_steps": 7}


class Negated(gym.ObservationWrapper):
    def observation(self, observation):
        return -observation


class Halving(gym.RewardWrapper):
    def step(self, action):
        return self.env.step(action / 2)


def wrapped_pendulum(token=None):
    if token and os.environ.get("UNPLUGGED"):
        raise ConnectionError(f"no answer to {token}")
    return gym.wrappers.RescaleAction(gym.make("Pendulum-v1"), -1, 1)


def exported(folder, env, kind="onnx"):
    stored_agent(folder / "agent", tiny_spec("a2c", env=env, algo={"learning_rate": 0.01}), steps=16)
    return " ".join(export(Agent.load(folder / "agent"), kind, folder / "out"))


def test_the_standard_ones_are_inside(tmp_path):
    rescaled, stacked = (
        {"RescaleObservation": {"min_obs": 0, "max_obs": 5}},
        {"FrameStackObservation": {"stack_size": 3}},
    )
    listed = [rescaled, "NormalizeObservation", RESCALED, "TimeAwareObservation", "NormalizeReward", stacked]
    said = exported(tmp_path, PENDULUM | {"wrappers": [*listed, "FlattenObservation"]})
    assert "in 200 of 200 steps" in said and "lacks" not in said and "observation float32[batch, 3]" in said


def test_a_flattened_dict_is_fed_by_its_parts(tmp_path):
    said = exported(
        tmp_path, {"id": f"{ENVS}:Shaped", "kwargs": {"observations": "tuple"}, "wrappers": ["FlattenObservation"]}
    )
    assert "observation/0 int64[batch]" in said and "in 200 of 200 steps" in said


def test_another_wrapper_is_named_with_those_beneath_it_that_it_affects(tmp_path):
    listed = ["FlattenObservation", RESCALED, f"{__name__}:Negated"]
    said = exported(tmp_path, PENDULUM | {"wrappers": listed})
    assert (
        f"in this order: FlattenObservation(env), {__name__}:Negated(env)." in said and "again: RescaleAction" in said
    )
    (torque,) = onnxruntime.InferenceSession(tmp_path / "out/model.onnx").run(
        None, {"observation": np.float32([[1, 0, 0]])}
    )
    assert torque == pytest.approx(2 * (Agent.load(tmp_path / "agent").act([1, 0, 0])[None] - 11), abs=1e-4)
    assert "RescaleAction(env, min_action=10, max_action=12)" in exported(
        tmp_path / "zip", PENDULUM | {"wrappers": listed}, "sb3"
    )


def test_no_wrapper_that_matters_goes_unnamed_and_no_secret_reaches_the_card(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2hunter2")
    env = {"id": f"{__name__}:wrapped_pendulum", "kwargs": {"token": "${oc.env:MY_TOKEN}"}}
    said = exported(tmp_path, env | {"wrappers": [f"{__name__}:Halving"]})
    assert "Innermost first: RescaleAction." in said and "Halving(env)" in said
    monkeypatch.setenv("UNPLUGGED", "1")
    export(Agent.load(tmp_path / "agent"), "sb3", tmp_path / "zip")
    assert "not verified" in (card := (tmp_path / "zip/model_card.md").read_text()) and "hunter2" not in card


def test_a_file_that_acts_differently_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(wrappers, "_affine", lambda *_: lambda batch, _: batch)
    with pytest.raises(RunError, match="nothing was exported"):
        exported(tmp_path, PENDULUM | {"wrappers": [RESCALED]})
    assert not (tmp_path / "out").exists()
