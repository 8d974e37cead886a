"""Training on turn-based games: rewards, masks, self-play, the central critic, and memory."""

import numpy as np
import pytest

from pipeline import load_agent
from pipeline.checks.model import check_config
from pipeline.learners.multi_agent.policy_group import PolicyGroup
from tests.support.boards import BOARDS
from tests.support.jobs import finished_job, new_learner, nim, tiny_spec

MONTE_CARLO = {"gamma": 1.0, "gae_lambda": 1.0}
FORAGERS = {"id": f"{BOARDS}:Foragers", "n_envs": 8}


def sticks_moves_and_returns(spec, monkeypatch, steps=1):
    learner, found = new_learner(spec), []
    monkeypatch.setattr(PolicyGroup, "learn", lambda group: found.append(group.samples()))
    learner.model.learn(steps)
    rows = [
        (int(np.ravel(sticks)[0]), int(move[0]) + 1, round(float(paid)))
        for each in found
        for sticks, move, paid in zip(next(iter(each.observations.values())), each.actions, each.returns, strict=True)
    ]
    return learner, rows


@pytest.mark.parametrize(("engine", "source"), [("fused", "info"), ("sb3", "observation")])
def test_moves_are_legal_and_the_loss_goes_to_the_losers_last_move(monkeypatch, engine, source):
    env, algo = {"kwargs": {"sticks": 2, "source": source}}, MONTE_CARLO | {"n_steps": 32}
    learner, rows = sticks_moves_and_returns(nim(env=env, algo=algo, train={"engine": engine}), monkeypatch)
    assert set(rows) == {(2, 1, -1), (2, 2, 1), (1, 1, 1)} and learner.model.num_timesteps == 32


@pytest.mark.parametrize(("past_share", "trained"), [(0.0, 1.0), (0.5, 0.75), (1.0, 0.5)])
def test_only_the_learners_steps_are_trained_on_and_it_plays_both_sides(monkeypatch, past_share, trained):
    spec = nim(env={"kwargs": {"sticks": 2}}, algo={"n_steps": 400}, past_share=past_share)
    _, rows = sticks_moves_and_returns(spec, monkeypatch)
    assert len(rows) / 400 == pytest.approx(trained, abs=0.07) and {sticks for sticks, _, _ in rows} == {1, 2}


def test_the_pool_is_bounded_and_its_versions_stay_as_they_were():
    model = new_learner(nim(algo={"learning_rate": 0.1}, pool_size=3, save_every=16)).model
    model.learn(160)
    biases = {version["player_0"].network.action_net.bias[0].item() for version in model.selfplay.pool}
    assert len(model.selfplay.pool) == len(biases) == 3


def test_self_play_finds_the_winning_moves(tmp_path):
    train = {"total_timesteps": 6000, "checkpoint_every": 6000}
    job = finished_job(tmp_path, nim(env={"n_envs": 16}, algo={"learning_rate": 0.02, "batch_size": 64}, train=train))
    agent = load_agent(job.checkpoints[-1])
    moves = {sticks: agent.act(sticks, "player_0", action_masks=np.arange(3) < sticks) + 1 for sticks in (1, 2, 3, 6)}
    assert moves == {1: 1, 2: 2, 3: 3, 6: 2} and job.result.engine == "fused"


@pytest.mark.parametrize("engine", ["fused", "sb3"])
def test_only_a_central_critic_knows_what_the_others_see(engine):
    def explained(critic):
        algo = {"critic": critic, "learning_rate": 0.02, "n_steps": 16, "batch_size": 128, "n_epochs": 2}
        model = new_learner(tiny_spec(env={"id": f"{BOARDS}:Tipped", "n_envs": 8}, algo=algo, train=train)).model
        return model.learn(1500).logger.name_to_value["train/agent/explained_variance"]

    train = {"engine": engine}
    assert explained("central") > 0.9 and explained("own") < 0.1


def test_a_central_critic_sees_the_state_and_the_stored_agent_needs_none(tmp_path):
    spec = nim(algo={"critic": "central"})
    assert new_learner(spec).learners["player"].critic.observation_space.shape == (2 + 7 + 2,)
    assert load_agent(finished_job(tmp_path, spec).checkpoints[-1]).act(1, "player_1", action_masks=[1, 0, 0]) == 0


def test_several_agents_each_have_a_memory(tmp_path):
    algo = {"learning_rate": 0.03, "n_steps": 8, "batch_size": 128, "n_epochs": 2}
    algo["policy_kwargs"] = {"lstm_hidden_size": 8, "net_arch": []}
    train, episodes = {"total_timesteps": 1024, "checkpoint_every": 1024}, {"test_episodes": 20}
    job = finished_job(tmp_path, tiny_spec("recurrent_ppo", env=FORAGERS, algo=algo, train=train, eval=episodes))
    assert job.result.test_mean == 1


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (tiny_spec(algo={"critic": "central"}), "algo.critic: it needs an env with several agents"),
        (nim(env={"id": "CartPole-v1"}), "selfplay: it needs an env with several agents"),
        (nim(algo={"critic": "shared"}), "must be own or central"),
        (nim("vpg", algo={"critic": "central"}), "vpg has no central critic"),
        (nim("a3c", algo={"workers": 2}), "asynchronous workers share no pool"),
        (nim(eval={"opponents": {}}), "a game is scored against one or more"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused(spec, expected):
    assert expected in " ".join(check_config(spec).problems)
