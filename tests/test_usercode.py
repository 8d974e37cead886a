import collections
import shutil
import sys
from contextlib import closing

import numpy as np
import pytest

from pipeline.envs.make import EnvFactory
from pipeline.envs.vec_env.seeded import SeededVecEnv
from pipeline.errors import InputError
from pipeline.spec import EnvSpec
from pipeline.usercode import UserCode, find_sources

pytestmark = pytest.mark.usefixtures("workdir")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("reference", ["collections.OrderedDict", "collections:OrderedDict"])
def test_a_module_reference_may_use_a_dot_or_a_colon(reference):
    assert UserCode().load_class(reference, dict) is collections.OrderedDict


def test_two_files_with_one_name_stay_apart(workdir):
    write(workdir / "a/env.py", "VALUE = 'a'")
    write(workdir / "b/env.py", "VALUE = 'b'")
    assert [UserCode().load(f"{folder}/env.py:VALUE") for folder in "ab"] == ["a", "b"]


def test_a_file_can_import_its_neighbour(workdir):
    write(workdir / "lab/env.py", "from gearbox_constants import VALUE")
    write(workdir / "lab/gearbox_constants.py", "VALUE = 7")
    assert UserCode().load("lab/env.py:VALUE") == 7


@pytest.mark.parametrize(
    ("source", "reference", "message"),
    [
        ("", "Maze", "Maze is not an import path"),
        ("", "mazes.py:Maze", r"there is no file mazes.py .* Did you mean maze.py\?"),
        ("class Maze: ...", "maze.py:Mase", r"maze.py has no Mase. Did you mean Maze\?"),
        ("class Maze: ...", "maze.py:Maze", "not a subclass of builtins.dict"),
        ("\n1 / 0", "maze.py:Maze", "importing maze.py raised ZeroDivisionError.*maze.py, line 2"),
        ("def (", "maze.py:Maze", "importing maze.py raised SyntaxError"),
        ("raise SystemExit(0)", "maze.py:Maze", "importing maze.py raised SystemExit"),
        ("import not_installed", "maze.py:Maze", "No module named 'not_installed'. Check the name"),
    ],
)
def test_a_bad_reference_is_explained(workdir, source, reference, message):
    write(workdir / "maze.py", source)
    with pytest.raises(InputError, match=message):
        UserCode().load_class(reference, dict)


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "Box2D", None)
    with pytest.raises(InputError, match=r"pip install .*\[box2d\]"):
        UserCode().load("Box2D:b2World")


@pytest.mark.parametrize(
    "reference", ["json:loads", "gymnasium:Env", "pipeline.envs.wrappers.episode_statistics:EpisodeStatistics"]
)
def test_installed_code_is_not_the_users_own(reference):
    assert find_sources([reference]) == {}


@pytest.mark.parametrize("reference", ["kept_maze.py:VALUE", "kept_maze:VALUE"])
def test_the_copy_kept_at_launch_stands_in_for_an_edited_file(workdir, reference):
    write(workdir / "kept_maze.py", "VALUE = 'at launch'")
    sources = find_sources([reference])
    sys.modules.pop("kept_maze", None)
    UserCode(sources).keep(workdir / "job")
    write(workdir / "kept_maze.py", "VALUE = 'edited'")
    assert UserCode(sources, kept=workdir / "job").load(reference) == "at launch"
    assert not list((workdir / "job").rglob("__pycache__"))


PAYS = """
import gymnasium as gym

class Pays(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        return 0, {{}}

    def step(self, action):
        return 0, {reward}, False, False, {{}}
"""


@pytest.mark.parametrize("reference", ["kept_pays.py:Pays", "kept_pays:Pays"])
def test_envs_that_are_restored_in_subprocesses_run_the_code_from_launch(workdir, reference):
    write(workdir / "kept_pays.py", PAYS.format(reward=1.0))
    code = UserCode(find_sources([reference]), kept=workdir / "job")
    code.keep(workdir / "job")
    write(workdir / "kept_pays.py", PAYS.format(reward=-100.0))
    factory = EnvFactory(EnvSpec(id=reference, n_envs=2, vec="subproc"), code)
    with code.active(reference), closing(SeededVecEnv(factory, seed=0)) as saved:
        saved.reset()
        with closing(SeededVecEnv(factory, seed=0, processes=2)) as restored:
            assert restored.load(saved.dump())
            assert restored.step(np.zeros(2, int))[1].tolist() == [1.0, 1.0]


def test_an_edited_file_with_no_copy_is_refused(workdir):
    write(workdir / "maze.py", "VALUE = 1")
    sources = find_sources(["maze.py:VALUE"])
    write(workdir / "maze.py", "VALUE = 2")
    with pytest.raises(InputError, match="maze.py has changed or gone since launch"):
        UserCode(sources).load("maze.py:VALUE")


def test_two_folders_keep_their_own_helpers(workdir):
    for folder in "ab":
        write(workdir / folder / "env.py", "def value():\n    ...\nfrom lab_utils import VALUE")
        write(workdir / folder / "lab_utils.py", f"VALUE = '{folder}'")
    assert [UserCode().load(f"{folder}/env.py:VALUE") for folder in "abab"] == list("abab")


@pytest.mark.parametrize("reference", ["lab/maze.py:VALUE", "lab.maze:VALUE"])
@pytest.mark.parametrize("change", ["edit", "delete"])
def test_what_a_file_imports_is_part_of_it_and_is_kept_too(workdir, reference, change):
    write(workdir / "lab/maze.py", "from lab.parts.walls import VALUE")
    write(workdir / "lab/parts/__init__.py", "")
    write(workdir / "lab/parts/walls.py", "from .sizes import VALUE")
    write(workdir / "lab/parts/sizes.py", f"VALUE = '{change}'")
    sources = find_sources([reference])
    UserCode(sources).keep(workdir / "job")
    write(workdir / "lab/parts/sizes.py", "VALUE = 'later'")
    assert find_sources([reference])[reference].digest != sources[reference].digest
    if change == "delete":
        shutil.rmtree(workdir / "lab")

    assert UserCode(sources, kept=workdir / "job").load(reference) == change
    assert "lab.parts.sizes" not in sys.modules


def test_a_kept_copy_still_finds_the_data_beside_the_original(workdir):
    source = "from pathlib import Path\nVALUE = Path(__file__).with_name('map.txt').read_text()"
    write(workdir / "lab/mapped.py", source)
    write(workdir / "lab/map.txt", "walls")
    sources = find_sources(["lab/mapped.py:VALUE"])
    UserCode(sources).keep(workdir / "job")
    write(workdir / "lab/mapped.py", source + "  # edited")
    assert UserCode(sources, kept=workdir / "job").load("lab/mapped.py:VALUE") == "walls"


def test_an_error_inside_a_library_names_the_users_line(workdir):
    write(workdir / "stacker.py", "import numpy\nnumpy.stack([[1], [1, 2]])")
    with pytest.raises(InputError, match="stacker.py, line 2"):
        UserCode().module("stacker.py:Env")
