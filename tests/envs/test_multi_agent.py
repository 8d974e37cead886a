"""Envs with several agents, in each of the forms that people write them."""

import pytest

import pipeline
from pipeline.checks.model import check_config
from pipeline.checks.probe import probe_env
from pipeline.checks.result import Probe
from pipeline.envs.make import EnvFactory
from pipeline.envs.multi_agent.adapter import ACTS_NEXT, RETURNS, TURN
from pipeline.envs.spaces import JointSpace
from pipeline.errors import InputError, RunError
from pipeline.spec import EnvSpec
from tests.support.config import job, problem
from tests.support.games import GAMES
from tests.support.jobs import tiny_spec


def make(name, **settings):
    return EnvFactory(EnvSpec(id=name if "/" in name else f"{GAMES}:{name}", **settings))(0)


def episode(env, action=lambda agent: 1):
    """Each step's turn, and the last info."""
    env.reset(seed=0)
    turns, done = [], False
    while not done:
        _, _, done, _, info = env.step({agent: action(agent) for agent in env.action_space})
        turns.append(info[TURN].tolist())
    return turns, info


def test_agents_leave_and_join():
    turns, info = episode(make("Relay", info_keys=["id"]), lambda agent: agent)
    assert info[RETURNS] == {0: 6, 1: 2, 2: 3} and info["id"] == 1
    assert turns[1] == [[1, 1, 0], [0, 1, 0], [0, 0, 0], [1, 0, 0]]
    assert turns[2] == [[1, 0, 0], [0, 0, 0], [0, 0, 0], [1, 0, 1]]
    assert turns[5] == [[1, 0, 1], [0, 0, 0], [1, 0, 1], [0, 0, 0]]


def test_a_time_limit_truncates_those_still_there():
    turns, _ = episode(make("Relay", max_episode_steps=2))
    assert turns[-1][1:] == [[0, 1, 0], [1, 0, 0], [0, 0, 0]]


def test_the_old_dict_style_is_adapted():
    turns, info = episode(make("OldDictStyle"))
    assert info[RETURNS] == {0: 2, 1: 4}
    assert [turn[1] for turn in turns] == [[0, 0], [1, 0], [0, 0], [0, 1]]


def test_agents_may_take_turns_in_a_dict_style_env():
    turns, info = episode(make("TakingTurns"))
    assert [turn[3] for turn in turns[:2]] == [[0, 1], [1, 0]] and info[RETURNS] == {"x": 3, "o": 0}


def test_an_agent_is_paid_even_if_it_never_had_a_turn():
    assert episode(make("Scripted", kwargs={"script": [["", {"x": -1, "o": 1}, ""]]}))[1][RETURNS] == {"x": -1, "o": 1}


def test_an_agent_that_left_acts_again_when_it_is_observed_after_a_gap():
    script = [["xo", {}, ""], ["xo", {}, "o"], ["xo", {}, ""], ["x", {}, ""], ["xo", {}, ""], ["x", {}, ""]]
    turns, _ = episode(make("Scripted", kwargs={"script": script}))
    assert [turn[ACTS_NEXT][1] for turn in turns] == [1, 0, 0, 0, 1, 0]


def test_a_reset_that_leaves_nobody_to_act_is_an_error():
    episode(env := make("Forgetful"))
    with pytest.raises(RunError, match="left self.agents empty"):
        env.reset()


def test_one_agent_in_charge_of_a_game_stays_one_agent():
    assert not isinstance(make("Centralised").action_space, JointSpace)


def test_returns_are_kept_beneath_wrappers():
    turns, info = episode(make("Relay", wrappers=[f"{GAMES}:doubled"]))
    assert turns[0][0] == [0, 2, 0] and info[RETURNS] == {0: 0, 1: 2, 2: 0}


@pytest.mark.parametrize("parallelizable", [True, False])
def test_a_turn_based_env_is_converted_where_it_allows_that_and_else_takes_turns(parallelizable):
    turns, info = episode(make("in_turns", kwargs={"parallelizable": parallelizable}), lambda agent: int(agent[-1]))
    assert info[RETURNS] == {"player_0": -1, "player_1": 1} and len(turns) == 2 - parallelizable


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("mpe/simple_spread-v3", {}, "Did you mean mpe/simple_spread-v4"),
        ("Relay", {"wrappers": ["FlattenObservation"]}, "PettingZoo's parallel API"),
    ],
)
def test_refusals(name, settings, message):
    with pytest.raises(InputError, match=message):
        make(name, **settings)


def test_an_unlisted_agent_is_named():
    with pytest.raises(RunError, match="'late', but its agents are .*possible_agents"):
        episode(make("Gatecrasher"))


def test_make_vec_env_refuses_several_agents():
    with pytest.raises(InputError, match="several agents"):
        pipeline.make_vec_env(f"{GAMES}:Duel")


@pytest.mark.parametrize(
    ("words", "policy_agents"),
    [
        (["env=simple_adversary"], {"adversary": ["adversary_0"], "agent": ["agent_0", "agent_1"]}),
        ([f"env.id={GAMES}:Unlike"], {"player": ["player_0"], "player-2": ["player_1"]}),
        ([f"env.id={GAMES}:Precisions"], {"agent": [0], "agent-2": [1, 2]}),
        ([f"env.id={GAMES}:KeyedObservations"], {"agent": [0, 1]}),
        ([f"env.id={GAMES}:KeyedAndCentralised"], {}),
        ([f"env.id={GAMES}:Relay"], {"agent": [0, 1, 2]}),
        ([f"env.id={GAMES}:Relay", "policies=shared"], {"shared": [0, 1, 2]}),
        ([f"env.id={GAMES}:Relay", "policies=separate"], {"agent_0": [0], "agent_1": [1], "agent_2": [2]}),
        ([f"env.id={GAMES}:Relay", "policies={a:[2,0],7:1}"], {"a": [0, 2], "7": [1]}),
        ([f"env.id={GAMES}:Relay", "policies.a=[0,2]", "+policies.b=1"], {"a": [0, 2], "b": [1]}),
    ],
)
def test_who_shares_a_policy(words, policy_agents):
    results = check_config(job(*words))
    assert not results.problems and results.policy_agents == policy_agents


@pytest.mark.parametrize(
    ("name", "word", "message"),
    [
        ("Relay", "policies={a:[0,1]}", "agent 2 has no policy"),
        ("Relay", "policies={a:[0,1],b:[1,2]}", "agent 1 is mapped twice, in a and b"),
        ("Relay", "policies={a:[0,1,'2']}", "no agent '2'. Its id is the integer 2."),
        ("Unlike", "policies=shared", "agent 'player_1' does not fit the policy shared: its observations"),
        ("Relay", "eval.score=agent_0", "no policy agent_0. Choose from: team, agent."),
        ("Relay", "algo=dqn", "dqn trains one agent"),
        ("Centralised", "policies=shared", "this one has one"),
        ("Centralised", "eval.score=policy", "this one has one"),
    ],
)
def test_the_check_names_the_agent(name, word, message):
    (found,) = check_config(job(f"env.id={GAMES}:{name}", word)).problems
    assert message in found


@pytest.mark.parametrize("value", ["both", "{}", "{a:[]}", "{team:[0]}", "{a:[0],A:[1]}", "{a/b:[0]}", "{a:[1.5]}"])
def test_malformed_policies(value):
    assert problem(f"policies={value}").startswith("policies: must ")


@pytest.mark.parametrize(
    ("name", "score", "warns"), [("Duel", "team", 1), ("Duel", "player", 0), ("Relay", "team", 0), ("Toll", "team", 0)]
)
def test_rewards_that_cancel_are_noticed_before_launch(name, score, warns, warm_server):
    spec = tiny_spec(env={"id": f"{GAMES}:{name}"}, eval={"score": score})
    warnings = probe_env(Probe(spec.env, spec.eval, {}, {}), warm_server.address).warnings
    assert sum("rewards cancel" in warning for warning in warnings) == warns


def test_telling_a_tuple_env_by_its_rewards_leaves_every_instance_alike():
    """lbforaging places its agents around where they last stood."""
    envs = [EnvFactory(EnvSpec(id="lbforaging:Foraging-5x5-3p-1f-v3"))(0) for _ in range(8)]
    assert len({repr(env.reset(seed=1)[0]) for env in envs}) == 1 and list(envs[0].action_space) == [0, 1, 2]
