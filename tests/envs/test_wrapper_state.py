"""Wrappers that learn are part of the agent."""

import numpy as np
import onnxruntime
import pytest
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from pipeline.agent.agent import Agent
from pipeline.checks.model import check_config
from pipeline.exchange.export.write import export
from pipeline.learners.warm_start import warm_start
from pipeline.training.job import run_job
from tests.support.jobs import finished_job, new_job, new_learner, stored_agent, tiny_spec
from tests.support.simulators import SIMULATORS, Gauge

GAUGE = f"{SIMULATORS}:Gauge"
LEVELS = np.float32([[500], [503]])
ENVS = {
    "last": {"id": GAUGE, "wrappers": ["NormalizeObservation", "NormalizeReward"]},
    "with env.normalize": {"id": GAUGE, "wrappers": "NormalizeObservation", "normalize": True},
    "beneath another": {
        "id": GAUGE,
        "wrappers": ["NormalizeObservation", {"FrameStackObservation": {"stack_size": 2}}],
    },
    "in the factory": {"id": f"{SIMULATORS}:normalised_gauge"},
    "the user's own": {"id": GAUGE, "wrappers": f"{SIMULATORS}:Centre"},
}


def trained(folder, kind):
    settings = {"algo": {"n_steps": 128, "n_epochs": 4, "learning_rate": 0.01}, "eval": {"test_episodes": 20}}
    spec = tiny_spec(env=ENVS[kind], train={"total_timesteps": 2048, "checkpoint_every": 2048}, **settings)
    job = finished_job(folder, spec)
    return job, Agent.load(job.checkpoints[-1])


@pytest.mark.parametrize("kind", ENVS)
def test_evaluation_and_a_users_loop_get_the_score_of_training(tmp_path, kind):
    job, agent = trained(tmp_path, kind)
    assert job.result.test_mean == 6
    env, firsts = agent.make_env(), []
    for seed in [0, *[1] * 400, 0]:  # statistics that still moved would come to fit the one level
        observation, _ = env.reset(seed=seed)
        firsts.append(observation)
        assert env.step(agent.act(observation))[1] > 0 or "NormalizeReward" in str(env)
    np.testing.assert_array_equal(firsts[0], firsts[-1])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["last", "with env.normalize"])
def test_a_last_normalizer_is_inside_act_and_the_exports(tmp_path, kind):
    _, agent = trained(tmp_path, kind)
    assert [agent.act(level) for level in LEVELS] == [0, 1] and not agent.wrapper_state
    export(agent, "sb3", tmp_path)
    seen = LEVELS
    for file in sorted(tmp_path.glob("vecnormalize*.pkl")):
        seen = VecNormalize.load(file, DummyVecEnv([Gauge])).normalize_obs(seen)
    assert PPO.load(tmp_path / "model.zip").predict(seen, deterministic=True)[0].tolist() == [0, 1]
    if kind != "last":
        export(agent, "onnx", tmp_path / "onnx")
        session = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx")
        assert session.run(None, {"observation": LEVELS})[0].tolist() == [0, 1]


@pytest.mark.parametrize("kind", ["last", "the user's own"])
def test_training_from_a_stored_agent_starts_with_its_statistics(tmp_path, kind):
    spec = tiny_spec(env=ENVS[kind])
    stored_agent(tmp_path / "agent", spec, steps=600)
    warm_start(learner := new_learner(spec), tmp_path / "agent")
    assert 0.5 < abs(learner.envs.reset().item()) < 2.5  # new statistics would give about 0


def test_asynchronous_workers_are_refused():
    (problem,) = check_config(tiny_spec("a3c", algo={"workers": 2}, env=ENVS["last"])).problems
    assert "cannot share the statistics of NormalizeObservation" in problem


def test_state_that_belongs_to_an_episode_is_not_frozen_within_it(tmp_path):
    stored_agent(tmp_path / "agent", tiny_spec(env={"id": GAUGE, "wrappers": f"{SIMULATORS}:Change"}), steps=16)
    env = Agent.load(tmp_path / "agent").make_env()
    for seed in range(6):
        env.reset(seed=seed)
        assert env.step(0)[0] == 0


def test_statistics_survive_a_resume_that_cannot_restore_the_env(tmp_path, monkeypatch):
    monkeypatch.setattr("pipeline.envs.vec_env.seeded.survives_pickling", lambda *_: False)
    job = new_job(tmp_path, tiny_spec(env=ENVS["last"]))
    for step in (32, None):
        job.pause_at(step)
        run_job(job)
    assert Agent.load(job.checkpoints[-1]).policy.statistics["NormalizeObservation#0/obs_rms/count/"] > 64
