"""Where the fused engine runs, and what it does about faults, callbacks and its cache."""

import importlib
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numba.core.dispatcher import Dispatcher

from pipeline.checks.model import check_config
from pipeline.engines.choice import ENGINES
from pipeline.engines.fused import cache
from pipeline.engines.fused.networks.mlp import tanh
from pipeline.errors import RunError
from tests.support.jobs import ENVS, finished_job, new_learner, settled, tiny_spec


def test_the_rational_tanh_is_exact_to_float32():
    points = np.linspace(-12, 12, 20_001, dtype=np.float32)
    assert max(abs(tanh(x) - np.tanh(float(x))) for x in points) < 5e-7
    assert np.isnan(tanh(np.float32("nan")))


@pytest.mark.parametrize(("name", "vec"), [("ppo", "dummy"), ("ppo", "subproc"), ("dqn", "dummy")])
@pytest.mark.parametrize(("fault", "what"), [("nan_observation", "observation"), ("nan_reward", "reward")])
def test_a_nan_from_the_env_is_caught_at_its_step(tmp_path, name, vec, fault, what):
    env = {"id": f"{ENVS}:Faulty", "kwargs": {"fault": fault}, "n_envs": 2, "normalize": True, "vec": vec}
    with pytest.raises(RunError, match=f"the env returned NaN in its {what} at step 8"):
        finished_job(tmp_path, tiny_spec(name, env=env, train={"engine": "fused"}))


@pytest.mark.parametrize(
    ("name", "sections", "reason"),
    [
        ("trpo", {}, "algo=trpo"),
        ("vpg", {"algo": {"workers": 2}}, "algo.workers=2"),
        (
            "dqn",
            {"algo": {"policy_kwargs": {"activation_fn": "gelu"}}},
            "algo.policy_kwargs.activation_fn=torch.nn.GELU",
        ),
        (
            "sac",
            {"algo": {"policy_kwargs": {"optimizer_kwargs": {"weight_decay": 0.1}}}},
            "algo.policy_kwargs.optimizer_kwargs.weight_decay",
        ),
        ("vpg", {"env": {"id": f"{ENVS}:Shaped", "kwargs": {"observations": "boxes"}}}, "image observations"),
    ],
)
def test_auto_falls_back_to_sb3_where_fused_is_an_error(name, sections, reason):
    found = check_config(tiny_spec(name, **sections))
    assert (found.spec.train.engine, found.why_engine) == ("sb3", f"the fused engine cannot run {reason}")
    (problem,) = check_config(tiny_spec(name, **sections, train={"engine": "fused"})).problems
    assert f"cannot run {reason}." in problem


def test_the_terminal_says_once_why_it_fell_back(runner):
    said = runner("check", "-m", "algo=a2c,ppo", "seed=0,1", "algo.policy_kwargs.activation_fn=gelu").out
    assert " ".join(said.split()).count("cannot run algo.policy_kwargs.activation_fn=torch.nn.GELU.") == 1


def test_a_mask_that_allows_nothing_is_named(tmp_path):
    with pytest.raises(RunError, match="the action mask allows no action"):
        finished_job(
            tmp_path, tiny_spec(algo={"use_masks": True}, env={"id": f"{ENVS}:Masked", "kwargs": {"cornered_at": 4}})
        )


def test_auto_leaves_a_very_large_network_to_torch():
    large = {"policy_kwargs": {"net_arch": [1024, 1024], "ortho_init": False}}
    assert settled(tiny_spec(algo=large)).train.engine == "torch"
    assert settled(tiny_spec(algo=large, train={"engine": "fused"})).train.engine == "fused"


PROGRAM = """
import gc, numba
import pipeline.engines.fused.compiled.dqn
kernels = [each for each in gc.get_objects() if isinstance(each, numba.core.dispatcher.Dispatcher)]
print(*(each.__name__ for each in kernels if each.stats.cache_misses))
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_damaged", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_new_process_loads_every_kernel_from_the_cache_unless_that_is_damaged(tmp_path, is_damaged):
    new_learner(tiny_spec("dqn"))  # fills the cache
    copy = shutil.copytree(cache.folder(), tmp_path / "rl-pipeline" / cache.folder().name)
    for file in copy.rglob("optimiser.polyak_update*.nbc") if is_damaged else ():
        file.write_bytes(file.read_bytes()[:100])
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    compiled = subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment, text=True).split()
    assert "polyak_update" in compiled if is_damaged else compiled == []


def cache_misses():
    modules = [module for name, module in sys.modules.items() if name.startswith("pipeline.engines.fused.")]
    kernels = {each for module in modules for each in vars(module).values() if isinstance(each, Dispatcher)}
    return {(each.__name__, signature) for each in kernels for signature in each.stats.cache_misses}


@pytest.mark.parametrize(
    ("name", "algo", "env"),
    [
        (
            "ppo",
            {"use_sde": True, "ent_coef": 0},
            {"id": "Pendulum-v1", "normalize": True, "frame_stack": 2, "n_envs": 2},
        ),
        ("maskable_ppo", {}, {"id": f"{ENVS}:Masked", "kwargs": {"observations": "dict"}}),
        ("vpg", {"use_baseline": False}, {"id": "tests.support.games:Relay"}),
        ("tqc", {"use_sde": True, "tau": 1, "n_steps": 2}, {"normalize": True, "n_envs": 2}),
        ("ddpg", {"action_noise": "normal", "gamma": 1}, {"frame_stack": 2}),
        ("qrdqn", {"target_update_interval": 4}, {"id": "Blackjack-v1"}),
        *((name, {"policy_kwargs": {"net_arch": [4, 4], "n_critics": 3}}, {}) for name in ("droq", "crossq")),
    ],
)
def test_no_job_compiles_anything_beyond_its_familys_module(name, algo, env):
    """Jobs that compiled for themselves would be slow to start, and would write to the cache at the same time."""
    spec = settled(tiny_spec(name, algo=algo, env=env))
    importlib.import_module(ENGINES["fused"].module(name))
    before = cache_misses()
    new_learner(spec).model.learn(64, log_interval=None)
    assert spec.train.engine == "fused" and cache_misses() == before
