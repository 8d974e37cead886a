import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import stable_baselines3 as sb3
from stable_baselines3.common.save_util import load_from_pkl

from pipeline.agent.agent import Agent
from pipeline.agent.pyfunc import Predictor
from pipeline.errors import AgentError
from pipeline.exchange.export.write import export
from tests.support.config import write
from tests.support.jobs import ENVS, stored_agent, tiny_spec

PENDULUM = {"id": "Pendulum-v1"}
SPECS = {
    "discrete": tiny_spec("ppo", algo={"learning_rate": "lin_0.01"}),
    "continuous": tiny_spec("sac"),
    "normalised": tiny_spec("a2c", env=PENDULUM | {"normalize": True}),
    "dqn": tiny_spec("dqn", env={"normalize": True}),
    "dueling": tiny_spec("dqn", algo={"dueling": True, "double_q": True, "prioritized_replay": True}),
    "gsde": tiny_spec("ppo", algo={"use_sde": True}, env=PENDULUM),
    "layer_norm": tiny_spec("sac", algo={"policy_kwargs": {"net_arch": [8], "layer_norm": True}}),
}

pytestmark = pytest.mark.slow


def agent_from(folder, spec):
    stored_agent(folder / "agent", spec, steps=64)
    return Agent.load(folder / "agent")


def onnx_session(agent, folder):
    export(agent, "onnx", folder / "onnx")
    return onnxruntime.InferenceSession(folder / "onnx/model.onnx")


@pytest.mark.parametrize("kind", SPECS)
def test_every_export_matches_act_on_a_thousand_observations(tmp_path, kind):
    agent = agent_from(tmp_path, SPECS[kind])
    observations = np.random.default_rng(0).normal(size=(1000, *agent.observation_space.shape)).astype(np.float32)
    expected = np.array([agent.act(observation) for observation in observations])
    assert len(np.unique(expected)) > 1

    export(agent, "sb3", tmp_path)
    statistics = tmp_path / "vecnormalize.pkl"
    assert statistics.exists() == bool(SPECS[kind].env.normalize)
    seen = load_from_pkl(statistics).normalize_obs(observations) if statistics.exists() else observations
    model = getattr(sb3, SPECS[kind].algo.name.upper()).load(tmp_path / "model.zip")
    for actions in (
        model.predict(seen, deterministic=True)[0],
        onnx_session(agent, tmp_path).run(None, {"observation": observations})[0],
        Predictor(agent).predict(observations),
    ):
        assert actions.shape == expected.shape
        np.testing.assert_allclose(actions, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("observations", "actions", "frames"), [("boxes", "multi_discrete", 2), ("tuple", "matrix", 1), ("box", "box", 3)]
)
def test_onnx_takes_raw_parts_and_hands_back_its_state(tmp_path, observations, actions, frames):
    kwargs = {"observations": observations, "actions": actions}
    env = {"id": f"{ENVS}:Shaped", "kwargs": kwargs, "frame_stack": frames, "normalize": True}
    agent = agent_from(tmp_path, tiny_spec("a2c", env=env))
    session = onnx_session(agent, tmp_path)
    state = {
        x.name: np.zeros((1, *x.shape[1:]), np.uint8 if "uint8" in x.type else np.float32)
        for x in session.get_inputs()
        if x.name.startswith("frames")
    }
    for _ in range(5):
        observation = agent.observation_space.sample()
        parts = dict(enumerate(observation)) if isinstance(observation, tuple) else observation
        named = {f"observation/{k}": v for k, v in parts.items()} if isinstance(parts, dict) else {"observation": parts}
        action, *after = session.run(None, {name: np.array([value]) for name, value in named.items()} | state)
        state = dict(zip(state, after, strict=True))
        np.testing.assert_allclose(action[0], agent.act(observation), atol=1e-5)


def test_stock_sb3_loads_and_trains_the_zip_without_this_package_or_the_users_file(workdir):
    write(workdir / "softness.py", "def soften(x):\n    return x / (1 + x.abs())")
    source = "import torch, softness\nclass Soft(torch.nn.Module):\n    forward = lambda _, x: softness.soften(x)"
    file = write(workdir / "soft.py", source)
    algo = {"learning_rate": "lin_0.01", "policy_kwargs": {"activation_fn": "soft.py:Soft", "layer_norm": True}}
    agent = agent_from(workdir, tiny_spec("ppo", algo=algo, env={"normalize": True}))
    export(agent, "sb3", workdir / "out")
    file.unlink()
    program = """
import sys
sys.modules["pipeline"] = None
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
model = PPO.load("model.zip", VecNormalize.load("vecnormalize.pkl", make_vec_env("CartPole-v1")))
print(model.lr_schedule(0.5), model.learn(16).policy.activation_fn.__name__)
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd="out", text=True) == "0.005 Soft\n"


def test_predict_refuses_rows_of_the_wrong_width(tmp_path):
    with pytest.raises(AgentError, match="rows of shape"):
        Predictor(agent_from(tmp_path, SPECS["discrete"])).predict(np.zeros((4, 3)))


def test_export_overwrites_nothing(runner, workdir):
    agent_from(workdir, SPECS["normalised"])
    assert "VecNormalize.load" in runner("export", "agent", "--format", "sb3", "--out", "out").out
    assert "exists" in runner("export", "agent", "--format", "sb3", "--out", "out", expect=2).err
