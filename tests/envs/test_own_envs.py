"""Each form of env trains, is reloaded in a new process, and acts in the raw env."""

import pytest

import pipeline
from pipeline.processes import Child
from tests.support.config import write
from tests.support.jobs import ENVS, finished_job, tiny_spec

OWN = "tests.support.own_envs"
FORMS = {
    "registered id": {"id": "Blackjack-v1"},
    "module and id": {"id": f"{OWN}:tests/HalfOld-v0"},
    "file and class": {"id": "my lab/é.py:Mine", "kwargs": {"length": 3}, "wrappers": ["my lab/é.py:Doubled"]},
    "file and id": {"id": "my lab/é.py:Registered-v0"},
    "factory": {"id": f"{OWN}:make_steady", "kwargs": {"length": 3}},
    "old API": {"id": f"{OWN}:OldStyle"},
    "old API on the new base": {"id": f"{OWN}:HalfOld"},
    "dtypes and scalars": {"id": f"{OWN}:Sloppy"},
    "reused buffer": {"id": f"{ENVS}:ReusedBuffer"},
    "global generators": {"id": f"{ENVS}:GlobalDraws"},
    **{
        kind: {"id": f"{ENVS}:Shaped", "kwargs": {"observations": kind}}
        for kind in ("discrete", "tuple", "nested", "image", "image_first")
    },
}
SOURCE = """
import gymnasium as gym
from neighbourly import Base

class Mine(Base): ...

class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward

gym.register("Registered-v0", entry_point=Mine)
"""


def play_test_episodes(folder):
    from pipeline.seeds import env_seed

    agent, total = pipeline.load_agent(folder), 0.0
    for episode in range(2):
        env, done = agent.make_env(), False
        observation, _ = env.reset(seed=env_seed("test", 0, episode))
        agent.reset()
        while not done:
            observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
            total, done = total + reward, terminated or truncated
    return total / 2


@pytest.mark.parametrize("form", FORMS)
def test_it_trains_and_acts_in_a_new_process(workdir, warm_server, form):
    write(workdir / "my lab/é.py", SOURCE)
    write(workdir / "my lab/neighbourly.py", "from tests.support.envs import Steady as Base")
    job = finished_job(workdir, tiny_spec(env=FORMS[form] | {"n_envs": 2}))

    with Child(warm_server.address, play_test_episodes) as child:
        child.ask(job.folder)
        score = child.answer()
    if form == "global generators":  # the raw env has no private ones
        assert 0 < score < 5
    else:
        assert score == job.result.test_mean * (2 if form == "file and class" else 1)


@pytest.mark.parametrize("name", ["OldStyle", "HalfOld"])
def test_an_old_env_follows_its_seed(name):
    first, again, other = (pipeline.make_vec_env(f"{OWN}:{name}", seed=seed).reset() for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).all()


def test_the_old_apis_time_limit_is_a_truncation():
    venv = pipeline.make_vec_env(f"{OWN}:OldStyle")
    venv.reset()
    assert [venv.step([0])[3][0]["TimeLimit.truncated"] for _ in range(5)] == [False] * 4 + [True]


@pytest.mark.parametrize(
    ("retired", "fix"),
    [
        ("LunarLander-v2", "The current version is LunarLander-v3."),
        ("HalfCheetah-v3", "The current version is HalfCheetah-v5."),
        ("Pong-ram-v0", "env.id=ALE/Pong-v5 env.kwargs.obs_type=ram"),
        ("ALE/Pong-ram-v5", "env.id=ALE/Pong-v5 env.kwargs.obs_type=ram"),
    ],
)
def test_a_retired_id_gets_the_current_one(retired, fix):
    with pytest.raises(pipeline.InputError, match=fix):
        pipeline.make_vec_env(retired)


@pytest.mark.parametrize(
    ("module", "env_id", "extra"),
    [
        ("Box2D", "LunarLander-v3", "box2d"),
        ("mujoco", "HalfCheetah-v5", "mujoco"),
        ("ale_py", "ALE/Pong-v5", "atari"),
        ("minigrid", "MiniGrid-Empty-5x5-v0", "minigrid"),
    ],
)
def test_a_missing_extra_gets_its_install_command(warm_server, module, env_id, extra):
    def make_without():
        import sys

        sys.modules[module] = None
        pipeline.make_vec_env(env_id)

    with Child(warm_server.address, make_without) as child:
        child.ask()
        with pytest.raises(pipeline.InputError, match=rf'pip install ".\[{extra}\]"'):
            child.answer()
