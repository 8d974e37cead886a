"""A NaN or an inf from the env is an error that says where it appeared."""

import re
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from pipeline import load_agent
from pipeline.checks.evaluation import check_evaluation
from pipeline.checks.result import Probe
from pipeline.envs.finite import not_finite
from pipeline.errors import AgentError, NotFinite
from pipeline.evaluation.evaluator import Evaluator
from pipeline.evaluation.score_cache import Candidate, RandomRequest, Request, RuleRequest
from pipeline.records import Job
from pipeline.training.job import run_job
from tests.support.gaps import GAPS
from tests.support.jobs import finished_job, nim, settled, stored_agent, tiny_spec

GAP, SCENARIOS = f"{GAPS}:Gap", {"test_scenarios": [{"gap": 0}, {"gap": 1}]}
IN_SCENARIO = r"of test episode 2 \(seed \d+\) with scenario 2, \{'gap': 1\}"


@pytest.mark.parametrize("size", [1, 64, 65])
def test_values_are_searched_whatever_holds_them(size):
    values = np.full(size, np.finfo(float).max)
    assert not_finite({"a": (values, 1, "text", None)}) is None
    for value, text in ((np.nan, "NaN"), (np.inf, "inf"), (-np.inf, "-inf")):
        values[-1] = value
        assert not_finite({"a": (1, values)}) == not_finite(np.float32(value)) == text


@pytest.mark.parametrize(
    ("name", "engine", "env"),
    [
        *((name, engine, {}) for name in ("dqn", "ppo") for engine in ("fused", "torch", "sb3")),
        ("ppo", "fused", {"vec": "subproc"}),
        ("ppo", "fused", {"mode": "NextStep"}),
        ("dqn", "fused", {"mode": "SameStep"}),
        ("ppo", "sb3", {"mode": "NextStep"}),
        ("ppo", "sb3", {"mode": "VecEnv"}),
    ],
)
def test_training_checks_the_last_observation_of_an_episode(tmp_path, name, engine, env):
    kwargs = {"at": 5} | (env if "mode" in env else {})
    env = {"id": f"{GAPS}:gaps" if "mode" in env else GAP, "kwargs": kwargs, "n_envs": 2, "vec": env.get("vec", "auto")}
    spec = settled(tiny_spec(name, env=env, train={"engine": engine}))  # the check would find a batch's NaN itself
    (job := Job(tmp_path / "job")).write_config(spec.replace(env=spec.env.replace(kwargs=kwargs | {"always": True})))
    where = "NaN in the last observation of an episode at step 10 of training"
    with pytest.raises(NotFinite, match=f"{env['id']}: the env returned {where}"):
        run_job(job)


@pytest.mark.parametrize("engine", ["fused", "sb3"])
def test_a_wrapper_that_clips_rewards_does_not_hide_an_inf(tmp_path, engine):
    kwargs = {"part": "reward", "value": "inf", "always": True}
    env = {"id": GAP, "kwargs": kwargs, "wrappers": [{"ClipReward": {"min_reward": -1, "max_reward": 1}}]}
    with pytest.raises(NotFinite, match="inf in a reward of the episode that ended at step 5"):
        finished_job(tmp_path, tiny_spec(env=env, train={"engine": engine}))


@pytest.mark.slow
def test_an_asynchronous_worker_is_not_restarted_for_it(tmp_path):
    spec = tiny_spec("a3c", algo={"workers": 2}, env={"id": GAP, "kwargs": {"always": True}})
    with pytest.raises(NotFinite, match=rf"in worker \d, {GAP}: .* NaN in its observation\['level'\] at step 3"):
        finished_job(tmp_path, spec)


@pytest.mark.parametrize(
    ("part", "what"),
    [("observation", r"its observation\['player_0'\]"), ("reward", "its reward"), ("state", "its state")],
)
def test_training_with_several_agents_checks_it_too(tmp_path, part, what):
    env = {"id": f"{GAPS}:GapGame", "kwargs": {"part": part, "at": 4}}
    with pytest.raises(NotFinite, match=f"GapGame: the env returned NaN in {what}.* at step 2 of training"):
        finished_job(tmp_path, nim(env=env, algo={"critic": "central"}))


def played(folder, spec, request=Request):
    task = stored_agent(folder, spec).spec.task
    with closing(Evaluator()) as evaluator:
        return evaluator(request(Candidate(folder, "agent", 0, ""), task, "test", range(2)))


@pytest.mark.parametrize(
    "player", [Request, RandomRequest, partial(RuleRequest, rule=f"{GAPS}:idle")], ids=["agent", "random", "rule"]
)
@pytest.mark.parametrize(
    ("kwargs", "expected"),
    [
        ({}, "NaN in its observation['level'] at step 3"),
        ({"at": 0, "value": "-inf"}, "-inf in its observation['level'] from the reset()"),
        ({"at": 5}, "NaN in its observation['level'] at step 5"),
        ({"part": "reward", "value": "inf"}, "inf as its reward at step 3"),
        ({"part": "cost"}, "NaN in info['cost'], the eval.metric, at step 3"),
    ],
)
def test_evaluation_names_the_env_the_scenario_and_the_step(tmp_path, player, kwargs, expected):
    spec = tiny_spec(env={"id": GAP, "kwargs": kwargs}, eval=SCENARIOS | {"metric": "cost", "reduce": "max"})
    with pytest.raises(NotFinite, match=f"{GAP}: the env returned {re.escape(expected)} {IN_SCENARIO}"):
        played(tmp_path, spec, player)


def test_a_batched_env_is_evaluated_alike(tmp_path):
    spec = tiny_spec(env={"id": f"{GAPS}:gaps", "kwargs": {"mode": "SameStep", "at": 5}}, eval=SCENARIOS)
    with pytest.raises(NotFinite, match=f"at step 5 {IN_SCENARIO}"):
        played(tmp_path, spec)


@pytest.mark.parametrize("part", ["observation", "reward"])
def test_a_game_is_evaluated_alike(tmp_path, part):
    with pytest.raises(NotFinite, match=f"GapGame: the env returned NaN .*{part}.* at step 2 of test episode 1"):
        played(tmp_path, nim(env={"id": f"{GAPS}:GapGame", "kwargs": {"part": part, "at": 4}}))


def test_a_value_that_the_metric_does_not_use_may_be_missing(tmp_path):
    spec = tiny_spec(env={"id": GAP, "kwargs": {"part": "cost"}}, eval=SCENARIOS | {"metric": "cost"})
    assert [each.score for each in played(tmp_path, spec)] == [1, 1]


def test_a_rule_that_gave_the_env_a_nan_shares_the_blame(tmp_path):
    with pytest.raises(NotFinite, match="after it was given an action that holds NaN, at step 1"):
        played(
            tmp_path,
            tiny_spec(env={"id": GAP, "kwargs": {"at": 1, "always": True}}),
            partial(RuleRequest, rule=f"{GAPS}:lost"),
        )


def test_the_check_plays_each_scenario():
    spec = tiny_spec(env={"id": GAP}, eval=SCENARIOS)
    (problem,) = check_evaluation((Probe(spec.env, spec.eval, {}, {}), {})).problems
    assert problem.key == "eval.test_scenarios" and re.search(f"{GAP}: .* at step 3 {IN_SCENARIO}", problem)


def test_the_check_tries_the_env_that_is_tested(runner):
    err = " ".join(runner("check", f"env.id={GAP}", "eval.test_env_kwargs.always=true", expect=2).err.split())
    assert f"{GAP} with {{'always': True}} failed under random actions: at step 3, it returned NaN" in err


def test_act_refuses_it_and_remembers_nothing_of_it(tmp_path):
    stored_agent(tmp_path / "one", tiny_spec("sac", env={"frame_stack": 2}))
    agent, sound = load_agent(tmp_path / "one"), [1.0, 0.0, 0.5]
    first = agent.act(sound)
    agent.reset()
    for value, text in ((np.nan, "NaN"), (np.inf, "inf")):
        with pytest.raises(AgentError, match=f"act got {text} in its observation"):
            agent.act([1.0, value, 0.5])
    assert agent.act(sound) == first

    stored_agent(tmp_path / "several", nim(env={"id": f"{GAPS}:GapGame", "kwargs": {"part": None}}))
    with pytest.raises(AgentError, match="NaN in its observation for agent 'player_1'"):
        load_agent(tmp_path / "several").act({"player_1": [np.nan]}, action_masks={"player_1": [1, 1, 1]})
