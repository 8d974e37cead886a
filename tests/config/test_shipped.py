"""The files in `conf/`."""

import inspect
from collections import defaultdict

import pytest

from pipeline.checks.model import check_config
from pipeline.config.command import CONF
from pipeline.config.files.yaml_files import read_yaml
from pipeline.spec import env_family
from pipeline.spec.traits import ALGORITHMS
from pipeline.usercode import UserCode
from tests.support.config import job, resolved
from tests.support.plants import PLANTS

# Arguments that the pipeline sets itself, or that have a key elsewhere.
NOT_OFFERED = {"policy", "env", "policy_kwargs", "seed", "device", "verbose", "tensorboard_log"}
FAMILIES = {
    "selfplay": ["env.id=classic/tictactoe-v3", "selfplay.enabled=true"],
    "atari": ["env.id=ALE/Breakout-v5"],
    "atari-ram": ["env=pong_ram"],
    "mpe": ["env=simple_adversary"],
    "minigrid": ["env.id=MiniGrid-DoorKey-5x5-v0"],
}


def options(group):
    return sorted(file.stem for file in (CONF / group).iterdir())


def test_every_algorithm_has_a_file():
    assert options("algo") == sorted([*ALGORITHMS, "auto"])


@pytest.mark.parametrize("algo", [name for name, traits in ALGORITHMS.items() if not traits.is_offline])
def test_defaults_are_the_librarys(algo):
    parameters = inspect.signature(built := UserCode().load(ALGORITHMS[algo].reference)).parameters
    if "arguments" in parameters:  # passed on to its parent
        parameters = inspect.signature(built.__base__).parameters | parameters
        del parameters["arguments"]
    if "common" in parameters:
        parameters = {
            "stats_window_size": inspect.signature(built.__base__).parameters["stats_window_size"],
            **parameters,
        }
        del parameters["common"]
    theirs = {name: p.default for name, p in parameters.items() if name not in NOT_OFFERED and name[0] != "_"}
    ours = job(f"algo={algo}", "preset=none").algo.arguments
    ours.pop("noise_std", None)
    assert ours == theirs


@pytest.mark.parametrize("group", ["env", "experiment"])
def test_every_option_composes(group):
    names = options(group)
    assert len(resolved("-m", f"{group}={','.join(names)}").jobs) >= len(names)


@pytest.mark.parametrize("algo", options("tuned"))
def test_every_preset_builds_its_model(algo):
    for key in read_yaml(CONF / f"tuned/{algo}.yml"):
        taught = [f"env.id={PLANTS}:Pump", f"train.demonstrations={PLANTS}:best_pump"]
        spec = job(f"algo={algo}", *(taught if ALGORITHMS[algo].is_offline else FAMILIES.get(key, [f"env.id={key}"])))
        assert spec.preset == f"tuned/{algo}.yml"
        assert check_config(spec).problems == []


def test_every_algorithm_gets_the_same_budget_on_an_env():
    budgets = defaultdict(set)
    for file in (each for each in (CONF / "tuned").iterdir() if not ALGORITHMS[each.stem].is_offline):  # no env steps
        for env_id, entry in read_yaml(file).items():
            budgets[env_id].add(entry["n_timesteps"])
    assert {env_id: found for env_id, found in budgets.items() if len(found) > 1} == {}
    named = {read_yaml(file)["id"] for file in (CONF / "env").iterdir()}
    assert {env_family(env_id) or env_id for env_id in named} <= set(budgets)
