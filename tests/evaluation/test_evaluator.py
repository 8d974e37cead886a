import pickle
from contextlib import closing

import pytest

from pipeline.agent.agent import Agent
from pipeline.errors import AgentError, RunError
from pipeline.evaluation.envs import DEFAULT_CAP, numbers_in
from pipeline.evaluation.evaluator import Evaluator
from pipeline.evaluation.score_cache import (
    Candidate,
    PairingRequest,
    RandomRequest,
    ReplayRequest,
    Request,
    RuleRequest,
)
from pipeline.seeds import GlobalState, env_seed
from tests.support.jobs import ENVS, stored_agent, tiny_spec


@pytest.fixture
def player(tmp_path):
    """Stores an agent, and gives a function that plays its episodes on one evaluator."""
    with closing(Evaluator()) as evaluator:

        def store(spec):
            own_task = stored_agent(tmp_path / "agent", spec).spec.task
            candidate = Candidate(tmp_path / "agent", "agent", 0, "")

            def play(episodes, split="validation", task=own_task, at_random=False):
                return evaluator((RandomRequest if at_random else Request)(candidate, task, split, episodes))

            return play

        yield store


def steady(**kwargs):
    return {"id": f"{ENVS}:Steady", "kwargs": kwargs}


@pytest.mark.parametrize(
    ("spec", "at_random"),
    [
        (tiny_spec("sac", env={"frame_stack": 2}), False),
        (tiny_spec("sac", algo={"use_sde": True}, eval={"deterministic": False}), False),
        (tiny_spec(eval={"deterministic": False}), False),
        (tiny_spec(env={"id": f"{ENVS}:GlobalDraws"}), False),
        (tiny_spec(), True),
    ],
    ids=["continuous", "sde", "sampled", "global draws", "random"],
)
def test_an_episodes_score_does_not_depend_on_how_requests_are_cut(player, spec, at_random):
    play = player(spec)
    before = GlobalState.capture()
    late, early, middle = (play(cut, at_random=at_random) for cut in (range(14, 23), range(3), range(3, 14)))
    whole = play(range(23), at_random=at_random)
    assert early + middle + late == whole
    assert len({outcome.score for outcome in whole}) > 5
    assert before.matches(GlobalState.capture())


def test_a_score_is_what_a_users_own_loop_gets(player, tmp_path):
    outcomes = player(tiny_spec("td3", env={"frame_stack": 2}))(range(3), "test")
    agent = Agent.load(tmp_path / "agent")
    env = agent.make_env()
    for episode, outcome in enumerate(outcomes):
        (observation, _), total, truncated = env.reset(seed=env_seed("test", 0, episode)), 0.0, False
        agent.reset()
        while not truncated:
            observation, reward, _, truncated, _ = env.step(agent.act(observation))
            total += reward
        assert outcome.score == pytest.approx(total, rel=1e-5)


@pytest.mark.parametrize("split", ["validation", "test"])
def test_each_episode_gets_its_own_seed_from_the_evaluation_root(player, split):
    play = player(tiny_spec(env={"id": f"{ENVS}:SeedEcho", "info_keys": "seed"}, eval={"seed": 6}))
    seeds = [outcome.info["seed"] for outcome in play(range(12), split)]
    assert seeds == [env_seed(split, 6, episode) for episode in range(12)]


@pytest.mark.parametrize(
    "wrapper",
    [
        {"ClipReward": {"min_reward": 0, "max_reward": 1}},
        "NormalizeReward",
        f"{ENVS}:EndsEarly",
        {"TimeLimit": {"max_episode_steps": 3}},
    ],
)
def test_the_score_is_the_envs_own_reward_over_its_whole_episode(player, wrapper):
    play = player(tiny_spec(env=steady(length=5, reward=10) | {"wrappers": [wrapper], "normalize": True}))
    assert [(each.score, each.capped) for each in play(range(12))] == [(50, False)] * 12


def test_a_wrapper_that_learns_as_it_goes_carries_nothing_between_episodes(player):
    play = player(tiny_spec("td3", env={"wrappers": "NormalizeObservation"}))
    assert play(range(12))[10:] == play(range(10, 12))


def test_evaluation_kwargs_are_laid_over_the_training_ones(player):
    play = player(tiny_spec(env=steady(length=5, reward=2), eval={"env_kwargs": {"length": 7}}))
    assert play(range(1))[0].score == 14


@pytest.mark.parametrize(("cap", "score"), [(4, 4), (None, DEFAULT_CAP)])
def test_an_endless_episode_is_capped_and_says_so(player, cap, score):
    play = player(tiny_spec(env=steady(length=-1), eval={"max_episode_steps": cap}))
    assert [(each.score, each.capped) for each in play(range(1))] == [(score, True)]


def test_a_nan_score_is_an_error(player):
    play = player(tiny_spec(env={"id": f"{ENVS}:Faulty", "kwargs": {"fault": "nan_reward"}}))
    with pytest.raises(RunError, match="NaN as its reward at step 4 of validation episode 1"):
        play(range(1))


def test_an_agent_is_refused_on_a_task_with_other_spaces(player):
    with pytest.raises(AgentError, match="its observations are .* but those of Acrobot-v1 are"):
        player(tiny_spec())(range(1), task=tiny_spec(env={"id": "Acrobot-v1"}).task)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ({}, Request),
        ({"at_random": True}, RandomRequest),
        ({"rule": "rules.py:idle"}, RuleRequest),
        ({"alone": True}, ReplayRequest),
        ({"is_pairing": True}, PairingRequest),
    ],
)
def test_a_request_that_an_earlier_release_queued_gets_the_type_of_its_mode(mode, expected):
    queued = Request(None, None, "test", range(2))
    vars(queued).update({"at_random": False, "alone": False, "rule": None, "is_pairing": False} | mode)
    loaded = pickle.loads(pickle.dumps(queued))
    assert loaded == expected(None, None, "test", range(2), **(mode if "rule" in mode else {}))
    assert pickle.loads(pickle.dumps(loaded)) == loaded


def test_only_finite_numbers_are_taken_from_info():
    info = {"flag": True, "word": "left", "nan": float("nan"), "none": None, "unasked": 1}
    assert numbers_in(info, ["flag", "word", "nan", "none", "absent"]) == {"flag": 1.0}
