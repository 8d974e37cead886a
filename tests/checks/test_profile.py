import pytest

from pipeline.checks.survey import survey
from pipeline.config.command import Command
from pipeline.envs.make import EnvFactory
from pipeline.spec import EnvSpec, EvalSpec
from pipeline.sweep.planning.plan import make_plan
from tests.support.config import resolved

COUNTED = """
from gymnasium.envs.classic_control import CartPoleEnv

class Counted(CartPoleEnv):
    def step(self, action):
        with open(FILE, "a") as file:
            file.write(".")
        return super().step(action)

def left(observation):
    return 0
"""


@pytest.mark.parametrize(
    ("env_id", "expected"),
    [
        (
            "Pendulum-v1",
            {"actions": "continuous", "action_size": 1, "observations": "vector", "observation_size": 3}
            | {"episode_steps": 200, "step_limit": 200, "has_sparse_rewards": False, "action_bounds": ((-2, 2),)},
        ),
        (
            "FrozenLake-v1",
            {"actions": "discrete", "action_size": 4, "observations": "discrete", "observation_size": 16}
            | {"step_limit": 100, "has_sparse_rewards": True, "has_masks": False, "agents": 1, "batch_size": None},
        ),
        ("Taxi-v4", {"has_masks": True, "has_sparse_rewards": True, "reward_size": pytest.approx(1, abs=0.1)}),
        ("mpe/simple_speaker_listener-v4", {"agents": 2, "action_size": 5, "step_limit": 25, "is_game": False}),
    ],
)
def test_random_play_yields_a_profile(env_id, expected):
    profile = survey(EnvFactory(EnvSpec(id=env_id))(1), EvalSpec()).profile
    assert {name: getattr(profile, name) for name in expected} == expected
    assert 0 < profile.step_seconds < 0.1


def test_the_plan_counts_every_step_that_the_check_took(warm_server, workdir):
    (workdir / "counted.py").write_text(COUNTED.replace("FILE", repr(str(workdir / "steps"))))
    words = "-m", "env.id=counted.py:Counted", "algo=a2c,ppo", "seed=0,1", "eval.baselines.left=counted.py:left"
    plan = make_plan(Command(words[1:], multirun=True), resolved(*words), warm_server.address, None)
    assert [plan.profiles[name].steps for name in plan.jobs] == [len((workdir / "steps").read_text())] * 4
