"""Training several policies at once."""

import numpy as np
import pytest
from stable_baselines3.common.buffers import RolloutBuffer

from pipeline import load_agent
from pipeline.errors import AgentError
from pipeline.learners.multi_agent.gae import Trajectories, compute_gae
from pipeline.learners.multi_agent.policy_group import PolicyGroup
from tests.support.games import GAMES
from tests.support.jobs import finished_job, new_learner, stored_agent, tiny_spec


def game_spec(name="Relay", algo_name="ppo", env=None, **sections):
    return tiny_spec(algo_name, env={"id": f"{GAMES}:{name}"} | (env or {}), **sections)


def first_samples(spec, monkeypatch):
    """The learner, still untrained, and what each policy would learn from after one rollout."""
    learner, found = new_learner(spec), []
    monkeypatch.setattr(PolicyGroup, "learn", lambda group: found.append(group.samples()))
    learner.model.learn(1)
    return learner, dict(zip(learner.learners, found, strict=True))


def value(learner, name, observation):
    policy = learner.learners[name].model.policy
    return policy.predict_values(policy.obs_to_tensor(observation)[0]).item()


@pytest.mark.parametrize("engine", ["fused", "sb3"])
def test_only_live_steps_are_learnt_from_and_only_truncation_bootstraps(engine, monkeypatch):
    algo = {"n_steps": 6, "batch_size": 6, "gamma": 0.5, "gae_lambda": 0.0}
    spec = game_spec(algo=algo, policies="separate", train={"engine": engine})
    learner, samples = first_samples(spec, monkeypatch)
    assert learner.model.num_timesteps == 6
    steps = {name: own.observations[:, 0].tolist() for name, own in samples.items()}
    assert steps == {"agent_0": [0, 1, 2, 3, 4, 5], "agent_1": [0, 1], "agent_2": [3, 4, 5]}
    leaver, stayer = samples["agent_1"], samples["agent_2"]
    assert leaver.returns[-1] == pytest.approx(float(leaver.actions[-1, 0] == 1), abs=1e-6)

    twin = new_learner(spec).envs
    twin.reset()
    for _ in range(6):
        (info,) = twin.step(np.array([dict.fromkeys(range(3), 0)]))[3]
    next_value = value(learner, "agent_2", info["terminal_observation"]["2"])
    assert abs(next_value) > 1e-3
    assert stayer.returns[-1] == pytest.approx((stayer.actions[-1, 0] == 2) + 0.5 * next_value, abs=1e-5)


def test_absent_agents_stay_out_of_the_statistics(monkeypatch):
    spec = game_spec(env={"normalize": True}, algo={"n_steps": 6, "batch_size": 6}, policies="separate")
    moments = first_samples(spec, monkeypatch)[0].learners["agent_2"].normalizer.obs_rms
    assert moments.count == pytest.approx(3, abs=1e-3) and moments.mean[0] == pytest.approx(4, abs=1e-3)


def test_a_move_earns_what_is_paid_while_its_agent_waits(monkeypatch):
    spec = game_spec("TakingTurns", algo={"n_steps": 5, "batch_size": 5, "gamma": 0.0})
    x = first_samples(spec, monkeypatch)[1]["x"]
    assert x.observations.ravel().tolist() == [0, 2]  # the outcome of the move at step 4 is not in yet
    assert x.returns == pytest.approx(x.actions.ravel(), abs=1e-6)


@pytest.mark.parametrize("n_steps", [1, 2, 5])
def test_no_move_is_lost_at_the_end_of_a_rollout(monkeypatch, n_steps):
    spec = game_spec("TakingTurns", "a2c", {"n_envs": 2}, algo={"n_steps": n_steps, "gamma": 0.0}, policies="shared")
    found = []
    monkeypatch.setattr(PolicyGroup, "learn", lambda group: found.append(group.samples()))
    new_learner(spec).model.learn(60)
    steps, actions, returns = (
        np.concatenate([getattr(own, name).ravel() for own in found if own])
        for name in ("observations", "actions", "returns")
    )
    assert sorted(steps) == sorted([*range(6)] * 10)
    assert returns == pytest.approx(1.0 * (actions != steps % 2) * (steps < 5), abs=1e-5)  # the last move is never paid


def test_advantages_are_sb3s_when_every_agent_always_acts():
    from gymnasium.spaces import Discrete
    from torch import tensor

    draw = np.random.default_rng(0)
    values, rewards, ended = draw.normal(size=(21, 3)), draw.normal(size=(20, 3)), draw.random((20, 3)) < 0.2
    buffer = RolloutBuffer(20, Discrete(1), Discrete(1), "cpu", gae_lambda=0.8, gamma=0.9, n_envs=3)
    buffer.values[:], buffer.rewards[:], buffer.episode_starts[1:] = values[:-1], rewards, ended[:-1]
    buffer.compute_returns_and_advantage(tensor(values[-1]), ended[-1])
    outcomes = Trajectories(np.ones((20, 3), bool), values[:-1], rewards, ended, np.zeros((20, 3)))
    advantages, is_known = compute_gae(outcomes, values[-1], 0.9, 0.8)
    assert is_known.all() and advantages == pytest.approx(buffer.advantages, abs=1e-5)


@pytest.mark.parametrize(
    "spec",
    [
        game_spec("Unlike", env={"normalize": True}, train={"total_timesteps": 16}),
        game_spec("OldDictStyle", "a2c"),
        game_spec("TakingTurns", "a2c", train={"engine": "sb3"}),
        game_spec(env={"kwargs": {"continuous": True}}, eval={"deterministic": False}),
        game_spec(env={"kwargs": {"continuous": True}}, algo={"use_sde": True, "sde_sample_freq": 4}),
    ],
    ids=["unlike spaces", "old dict style", "turns", "continuous", "gSDE"],
)
def test_a_job_trains_every_policy(tmp_path, spec):
    before = new_learner(spec).snapshot().policies
    job = finished_job(tmp_path, spec)
    agent = load_agent(job.checkpoints[-1])
    for name, policy in agent.policies.items():
        assert (policy.network.value_net.bias.detach().numpy() != before[name].weights["value_net.bias"]).all()
    keys = {key for line in job.metrics()[0] for key in line}
    for name in ("team", *agent.policies):
        assert {f"rollout/mean_per_agent/{name}", f"validation/mean_per_agent/{name}"} <= keys
    assert {f"train/{name}/value_loss" for name in agent.policies} <= keys


def test_the_agent_sees_what_training_saw(tmp_path, monkeypatch):
    """With stacked frames, for an agent that joins late."""
    spec = game_spec(env={"frame_stack": 2}, algo={"n_steps": 6, "batch_size": 6}, policies="separate")
    seen = first_samples(spec, monkeypatch)[1]["agent_2"].observations
    assert seen[:, ::2].tolist() == [[0, 3], [3, 4], [4, 5]]
    stored_agent(tmp_path / "agent", spec)
    agent, inputs = load_agent(tmp_path / "agent"), []
    agent.policies["agent_2"].fast_forward = lambda batch, *_: inputs.append(batch[""][0].tolist()) or np.zeros(1, int)
    env = agent.make_env()
    observations, _ = env.reset(seed=0)
    while env.agents:
        observations, *_ = env.step(agent.act(observations))
    assert [row[::2] for row in inputs] == seen[:, ::2].tolist()


def test_weights_do_not_depend_on_where_the_envs_run(tmp_path):
    jobs = [finished_job(tmp_path / vec, game_spec(env={"n_envs": 2, "vec": vec})) for vec in ("dummy", "subproc")]
    assert len({job.result.weights_sha256 for job in jobs}) == 1


@pytest.mark.parametrize(
    ("observation", "options", "message"),
    [
        (np.zeros(2), {}, "act got a ndarray"),
        ([np.zeros(2)] * 3, {}, "act got a list"),
        (({0: np.zeros(2)}, {}), {}, "Unpack it first"),
        ({"0": np.zeros(2)}, {}, "Its id is the integer 0"),
        ({0: np.zeros(3)}, {}, "one observation for agent 0"),
        ({0: np.zeros(2), 1: np.zeros(2)}, {"agent_id": 0}, "it has those of all agents"),
        (np.zeros(2), {"agent_id": "agent"}, "That is a policy"),
        (np.zeros(2), {"agent_id": [0]}, "no agent [0]"),
    ],
)
def test_any_other_input_is_shown_the_right_call(tmp_path, observation, options, message):
    stored_agent(tmp_path / "agent", game_spec())
    with pytest.raises(AgentError) as raised:
        load_agent(tmp_path / "agent").act(observation, **options)
    assert message in str(raised.value)
    assert "act({0: observation, ...})" in str(raised.value) and "act(observation, agent_id=0)" in str(raised.value)


@pytest.mark.parametrize("value", [7, -1, 1.5])
def test_a_discrete_observation_outside_its_space_is_refused(tmp_path, value):
    stored_agent(tmp_path / "agent", game_spec("OldDictStyle"))
    agent = load_agent(tmp_path / "agent")
    assert agent.act(4.0, 0) in (0, 1)
    with pytest.raises(AgentError, match="for agent 0 from Discrete.5.*outside its space"):
        agent.act({0: value})
