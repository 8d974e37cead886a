"""What `pipeline.run` takes beside words."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

import pipeline
from pipeline.config.python_values import words_of
from tests.support.config import resolved
from tests.support.envs import Steady
from tests.support.sweeps import TINY

CELL = """
import gymnasium as gym, numpy as np
PAY = 3.0

class Constant(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, np.float32(PAY), True, False, {}
"""


def test_a_dict_sweeps_lists_but_for_keys_that_take_one_and_text_stays_text():
    kwargs = {
        "text": "a, 'b' \\",
        "number": "1",
        "flag": "true",
        "file": Path("a b"),
        "sizes": [[1, 2]],
        "map": [{"a:b": None}],
    }
    network = {"net_arch": [8, 8], "activation_fn": torch.nn.ReLU}
    values = {"algo": ["a2c", "ppo"], "seed": np.arange(2), "env": {"kwargs": kwargs}, "algo.policy_kwargs": network}
    wrappers = [gym.wrappers.FlattenObservation, {gym.wrappers.TimeLimit: {"max_episode_steps": 5}}]
    jobs = resolved("-m", *words_of(values | {"env.wrappers": wrappers}, Steady)).jobs
    assert [(spec.algo.name, spec.seed) for spec in jobs] == [("a2c", 0), ("a2c", 1), ("ppo", 0), ("ppo", 1)]
    assert jobs[0].env.kwargs == kwargs | {"file": "a b", "sizes": [1, 2], "map": {"a:b": None}}
    assert (jobs[0].env.id, jobs[0].algo.policy_kwargs["net_arch"]) == ("tests.support.envs:Steady", [8, 8])
    assert jobs[0].env.wrappers[1] == {"gymnasium.wrappers.common:TimeLimit": {"max_episode_steps": 5}}


def test_an_env_from_a_cell_trains_and_is_the_same_config_in_a_new_kernel(runner):
    exec(compile(CELL, "/gone/ipykernel_1/1.py", "exec"), cell := {"__name__": "__main__"})
    sweep = pipeline.run([*TINY, "n_jobs=1"], env=cell["Constant"], quiet=True)
    assert sweep.results().test_mean.tolist() == [3] and sweep.jobs[0].result.exact

    def reference(text, kernel):
        program = f"exec(compile({text!r}, '/gone/ipykernel_{kernel}/1.py', 'exec'))\n"
        program += "from pipeline.usercode.by_value import reference_to; print(reference_to(Constant))"
        return subprocess.check_output([sys.executable, "-c", program], text=True)

    assert reference(CELL, 2) == reference(CELL, 3) != reference(CELL.replace("3.0", "4.0"), 2)


def test_a_tuple_is_one_value_and_a_maps_keys_arrive_as_they_are():
    kwargs = {"size": (4, 4), "prices": {1: 2.0}, "names": {"a.b": 1}, "digits": {"1": 2}}
    (spec,) = resolved("-m", *words_of({"env": {"kwargs": kwargs}}, None)).jobs
    assert spec.env.kwargs == kwargs | {"size": [4, 4]}


def test_no_secret_is_stored_with_a_function(monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2hunter2")
    assert words_of({}, lambda environ=os.environ: environ["MY_TOKEN"])
    with pytest.raises(pipeline.InputError, match="holds the secret MY_TOKEN"):
        words_of({}, lambda token=os.environ["MY_TOKEN"]: token)


@pytest.mark.parametrize(
    ("overrides", "env", "expected"),
    [
        ({}, Steady(), "pass the class"),
        ({"env": "cartpole"}, Steady, "given twice"),
        ({"env.kwargs.data": object()}, None, "env.kwargs.data: an? object cannot be stored"),
        ({"seed": []}, None, "swept over"),
        ({}, lambda lock=threading.Lock(): None, "cannot be sent to the jobs"),  # noqa: B008
        ({}, lambda data=bytes(11_000_000): None, "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_stored_is_refused(overrides, env, expected):
    with pytest.raises(pipeline.InputError, match=expected):
        pipeline.run(overrides, env=env)
