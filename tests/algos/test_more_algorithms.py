import numpy as np
import onnxruntime
import pytest
import sb3_contrib
from stable_baselines3 import SAC

import pipeline
from pipeline.checks.model import check_config
from pipeline.exchange.export.write import export
from pipeline.exchange.sb3_import.zip_reader import Zip
from tests.support.config import write
from tests.support.jobs import ENVS, finished_job, tiny_spec
from tests.support.sweeps import jobs_of

OWN = "tests.support.own_envs"


@pytest.mark.parametrize("name", ["trpo", "tqc", "crossq", "qrdqn", "recurrent_ppo"])
def test_a_contrib_agent_acts_as_its_exports_do(workdir, name):
    env = {"id": "CartPole-v1" if name == "qrdqn" else "Pendulum-v1", "max_episode_steps": 20}
    agent = pipeline.load_agent(finished_job(workdir, tiny_spec(name, env=env)).folder)
    export(agent, "sb3", workdir)
    export(agent, "onnx", workdir / "onnx")
    assert Zip(workdir / "model.zip").algo == name
    algorithm = next(getattr(sb3_contrib, n) for n in sb3_contrib.__all__ if n.lower() == name.replace("_", ""))
    model, session = algorithm.load(workdir / "model.zip"), onnxruntime.InferenceSession(workdir / "onnx/model.onnx")

    for _ in range(2):
        agent.reset()
        memory, state = None, {x.name: np.zeros((1, *x.shape[1:]), np.float32) for x in session.get_inputs()[1:]}
        for observation in np.random.default_rng(0).normal(size=(5, *agent.observation_space.shape)).astype("f"):
            expected, memory = model.predict(observation, memory, deterministic=True)
            (action,), *after = session.run(None, {"observation": observation[None]} | state)
            state = dict(zip(state, after, strict=True))
            np.testing.assert_allclose([agent.act(observation), action], [expected] * 2, atol=1e-5)


@pytest.mark.parametrize(("engine", "observations"), [("fused", "box"), ("sb3", "boxes")])
def test_a_droq_agent_exports_as_sac(workdir, engine, observations):
    env = {"id": f"{ENVS}:Shaped", "kwargs": {"observations": observations, "actions": "box"}}
    spec = tiny_spec(
        "droq", algo={"policy_kwargs": {"net_arch": [8], "dropout_rate": 0.1}}, env=env, train={"engine": engine}
    )
    agent = pipeline.load_agent(finished_job(workdir, spec).folder)
    assert [each.p for each in agent.policy.network.critic.modules() if hasattr(each, "p")] == [0.1, 0.1]
    assert "Its critics are untrained" in " ".join(export(agent, "sb3", workdir))
    model, observation = SAC.load(workdir / "model.zip"), agent.observation_space.sample()
    assert type(model.policy).__module__ == "stable_baselines3.sac.policies"
    np.testing.assert_allclose(agent.act(observation), model.predict(observation, deterministic=True)[0], atol=1e-5)


@pytest.mark.parametrize(("in_info", "vec"), [(False, "dummy"), (True, "subproc")])
def test_maskable_ppo_never_plays_an_illegal_move(runner, workdir, in_info, vec):
    words = (f"env.id={OWN}:Strict", f"env.kwargs.in_info={in_info}", "env.n_envs=2", f"env.vec={vec}")
    folder = runner.sweep("algo=MaskablePPO", *words, f"eval.deterministic={in_info}")
    assert "Random play scores 5" in runner.last.out
    runner("play", folder, "--video", "legal.gif", "--episodes", "5")

    agent = pipeline.load_agent(folder)
    with pytest.raises(pipeline.AgentError, match="action_masks="):
        agent.act(np.zeros(2))
    export(agent, "onnx", workdir / "onnx")
    masks = np.eye(5, dtype=bool)
    inputs = {"observation": np.zeros((5, 2), np.float32), "action_masks": masks}
    assert onnxruntime.InferenceSession("onnx/model.onnx").run(None, inputs)[0].tolist() == [1, 2, 3, 4, 5]
    assert [agent.act(np.zeros(2), action_masks=mask) for mask in masks] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (tiny_spec("maskable_ppo"), "action_masks() method"),
        (tiny_spec("dqn", algo={"replay_buffer_class": "HerReplayBuffer"}), "HER needs a goal env"),
        (tiny_spec(train={"callbacks": ["json:JSONDecoder"]}), "train.callbacks: json:JSONDecoder is not a subclass"),
    ],
)
def test_an_unmet_need_is_named(spec, message):
    assert message in check_config(spec).problems[0]


def test_her_trains_on_a_goal_env(workdir):
    env = {"id": f"{OWN}:Flip", "n_envs": 2, "info_keys": ["is_success"]}
    job = finished_job(workdir, tiny_spec("dqn", algo={"replay_buffer_class": "HerReplayBuffer"}, env=env))
    assert {"train/loss", "validation/is_success"} <= {key for line in job.metrics()[0] for key in line}


def test_a_users_own_algorithm_extractor_and_callback_are_used(runner, workdir):
    source = """
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

class Loud(PPO):
    def __init__(self, *arguments, volume=1, **kwargs):
        super().__init__(*arguments, **kwargs)
        self.volume = volume

class Half(BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 2)
    def forward(self, x):
        return x[:, 2:]

class Meter(BaseCallback):
    def __init__(self, gain):
        super().__init__()
        self.gain = gain
    def _on_step(self):
        self.logger.record("own/volume", self.gain * self.model.volume)
        return True
"""
    file = write(workdir / "own.py", source)
    assert "Did you mean volume?" in runner("check", "algo=own.py:Loud", "algo.volum=3", expect=2).err
    extractor = "algo.policy_kwargs.features_extractor_class=own.py:Half"
    folder = runner.sweep("algo=own.py:Loud", "algo.volume=3", extractor, "train.callbacks=[{own.py\\:Meter:{gain:2}}]")
    file.unlink()

    assert jobs_of(folder)[0].metrics()[0][1]["own/volume"] == 6
    assert pipeline.load_agent(folder).policy.network.features_dim == 2
