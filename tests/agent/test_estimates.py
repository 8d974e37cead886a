"""`action_probabilities`, `action_values` and `value`, in Python and in an ONNX file."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from pipeline.agent.agent import Agent
from pipeline.errors import AgentError
from pipeline.exchange.export.write import export
from tests.support.jobs import stored_agent, tiny_spec
from tests.support.plants import PLANTS
from tests.support.worlds import WORLDS

MASKED = {"id": f"{WORLDS}:Single", "kwargs": {"actions": "masked", "observations": "box"}}
MASKS, POLE = np.array([True, False, True]), np.float32([0.1, 0.5, -0.1, 0.3])


def agent_of(folder, name, steps=32, **sections):
    stored_agent(folder / "agent", tiny_spec(name, **sections), steps)
    return Agent.load(folder / "agent")


@pytest.mark.parametrize("name", ["ppo", "recurrent_ppo"])
def test_probabilities_are_those_of_the_next_sampled_action_and_change_no_memory(tmp_path, name):
    agent = agent_of(tmp_path, name, algo={"learning_rate": 0.05}, env={"frame_stack": 2})
    agent.policy.fast_forward = None  # so that acting leaves its distribution in the network
    agent.act(-POLE)
    first, second = agent.action_probabilities(POLE), agent.action_probabilities(POLE)
    agent.act(POLE)
    expected = agent.policy.network.action_dist.distribution.probs[0].detach()
    np.testing.assert_allclose([first, second], [expected] * 2, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "estimate", "illegal"), [("ppo", "action_probabilities", 0), ("qrdqn", "action_values", -np.inf)]
)
def test_the_best_is_the_action_and_an_onnx_file_gives_the_same(tmp_path, name, estimate, illegal):
    agent, seen = (
        agent_of(tmp_path, name, algo={"use_masks": True}, env=MASKED | {"normalize": True}),
        np.float32([0.5, 1]),
    )
    found, value = getattr(agent, estimate)(seen, action_masks=MASKS), agent.value(seen, action_masks=MASKS)
    assert found[1] == illegal and found.argmax() == agent.act(seen, action_masks=MASKS)
    opset = 13 if name == "ppo" else None
    export(agent, "onnx", tmp_path / "out", [estimate, "value", "is_unfamiliar"], opset)
    file = tmp_path / "out/model.onnx"
    assert onnx.load(file).opset_import[0].version == (opset or 18)
    inputs = {"observation": np.array([seen, 100 * seen]), "action_masks": np.array([MASKS] * 2)}
    _, theirs, values, flags = onnxruntime.InferenceSession(file).run(None, inputs)
    np.testing.assert_allclose([*theirs[0], values[0]], [*found, value], atol=1e-5)
    assert flags.tolist() == [False, True]


@pytest.mark.parametrize("name", ["a2c", "td3", "tqc"])
def test_the_value_is_in_the_envs_units_though_rewards_were_normalised(tmp_path, name):
    env = {"id": f"{PLANTS}:Pump", "kwargs": {"money": 1000.0}, "normalize": True}
    learner = stored_agent(tmp_path / "agent", tiny_spec(name, env=env), steps=64)
    policy, normalizer, price = learner.model.policy, learner.model.get_vec_normalize_env(), np.float32([[1.2]])
    seen = torch.tensor(normalizer.normalize_obs(price))
    critics = [policy.predict_values(seen)] if name == "a2c" else policy.critic(seen, policy(seen, True))
    expected = normalizer.unnormalize_reward((critics.mean() if name == "tqc" else min(critics)).item())
    assert Agent.load(tmp_path / "agent").value(price[0]) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "algo", "estimate", "message"),
    [
        ("dqn", {}, "action_probabilities", "It has action_values instead"),
        ("ppo", {}, "action_values", "only dqn and qrdqn"),
        ("vpg", {"use_baseline": False}, "value", "never trained"),
    ],
)
def test_what_the_agent_has_not_learned_is_refused(tmp_path, name, algo, estimate, message):
    with pytest.raises(AgentError, match=message):
        getattr(agent_of(tmp_path, name, steps=0, algo=algo), estimate)(POLE)
