import pytest

from pipeline.envs.make import EnvFactory
from pipeline.envs.wrappers.episode_statistics import find_statistics
from pipeline.errors import InputError
from pipeline.spec import EnvSpec
from tests.support.envs import Steady
from tests.support.jobs import ENVS

MAZE = """
import gymnasium as gym
from tests.support.envs import Steady

class Maze(Steady):
    def __init__(self, length):
        super().__init__(length)

gym.register("RegisteredMaze-v0", Maze)
"""


def make(**spec):
    return EnvFactory(EnvSpec(**spec))()


@pytest.fixture
def maze(workdir):
    (workdir / "maze.py").write_text(MAZE)


@pytest.mark.usefixtures("maze")
@pytest.mark.parametrize("env_id", [f"{ENVS}:Steady", "maze.py:Maze", "maze.py:RegisteredMaze-v0"])
def test_every_form_of_id_gets_its_kwargs_and_time_limit(env_id):
    env = make(id=env_id, kwargs={"length": 9}, max_episode_steps=2)
    env.reset()
    assert isinstance(env.unwrapped, Steady) and env.unwrapped.length == 9
    assert [env.step(0)[3] for _ in range(2)] == [False, True]


@pytest.mark.parametrize(("env_id", "limited"), [("CartPole-v1", True), (f"{ENVS}:Steady", False)])
def test_the_scorer_knows_whether_the_env_has_a_time_limit(env_id, limited):
    assert find_statistics(make(id=env_id)).has_time_limit == limited


def test_wrappers_apply_innermost_first():
    bounds = [(0, 1), (3, 4)]
    wrappers = [{"ClipReward": {"min_reward": low, "max_reward": high}} for low, high in bounds]
    env = make(id=f"{ENVS}:Steady", wrappers=wrappers)
    env.reset()
    assert env.step(0)[1] == 3


@pytest.mark.usefixtures("maze")
@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"id": "CartPol-v1"}, r"env.id: CartPol-v1 is not registered. Did you mean CartPole-v1\?"),
        ({"id": "Pendulum-v0"}, "The current version is Pendulum-v1"),
        ({"id": "cartpole"}, "The current version is CartPole-v1"),
        ({"id": "Zzzz"}, "For an env of your own, write"),
        ({"id": "maze.py"}, "Write maze.py:Class"),
        ({"id": "maze.py:Mase"}, r"Did you mean Maze\?"),
        ({"id": "maze.py:Maze"}, "env.kwargs.length: maze.py:Maze requires this argument"),
        ({"id": "maze.py:gym"}, "neither a class nor a function"),
        ({"id": "collections:OrderedDict"}, "must give a gymnasium.Env"),
        ({"id": "Pendulum-v1", "kwargs": {"gg": 1}}, "env.kwargs.gg: Pendulum-v1 takes no such argument"),
        ({"id": f"{ENVS}:Steady", "kwargs": {"lenght": 1}}, r"Did you mean length\?"),
        ({"id": f"{ENVS}:Shaped", "kwargs": {"actions": "x"}}, "raised KeyError.*envs.py, line"),
        ({"wrappers": "ClipRewards"}, r"env.wrappers: .*Did you mean ClipReward\?"),
        ({"wrappers": {"ClipReward": {"most": 1}}}, "env.wrappers: ClipReward raised TypeError.*most"),
    ],
)
def test_a_mistake_names_its_key_and_its_fix(spec, message):
    with pytest.raises(InputError, match=message):
        make(**spec)
