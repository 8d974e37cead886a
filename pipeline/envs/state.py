"""An env's state as a pickle, and a test of whether that pickle can be believed."""

import pickle
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from pipeline.envs.batched.row import BatchRow
from pipeline.envs.closing import closing_quietly
from pipeline.envs.make import EnvFactory
from pipeline.envs.masks import random_action
from pipeline.envs.wrappers.working_directory import own_folder
from pipeline.errors import PipelineError, is_library_file
from pipeline.processes import Child, nearest_server
from pipeline.seeds import globals_preserved
from pipeline.storage import pickling

_STEPS_BEFORE, _STEPS_AFTER = 10, 50
_PLAIN = (int, float, list, dict, set, np.ndarray, np.generic, np.random.Generator)


def dumped(env: object) -> bytes | None:
    try:
        return pickling.dumps(env)
    except Exception:  # it holds a socket, a lock or a simulator's handle
        return None


def survives_pickling(factory: EnvFactory, folder: str | None = None) -> bool:
    """Returns whether a pickled copy plays on as the env does. Some, such as MuJoCo's, silently lose their state.

    `folder` is where another instance works. If this one works elsewhere, a saved one's folder may have gone.
    """
    if not factory.spec.needs_own_process:
        return _copy_plays_alike(factory, folder)
    if factory.spec.instances == "one":  # a training env holds it
        return False
    with suppress(PipelineError), nearest_server([__name__]) as address, Child(address, _copy_plays_alike) as child:
        return child.call(factory, folder)
    return False


def _copy_plays_alike(factory: EnvFactory, folder: str | None) -> bool:
    try:
        with globals_preserved(), closing_quietly(_as_trained(factory)) as env:
            env.reset(seed=0)
            shared = _shared_state(env)
            _play(env, _STEPS_BEFORE)
            state, expected = cloudpickle.dumps(env), _play(env, _STEPS_AFTER)
            with closing_quietly(pickle.loads(state)) as copy:
                is_alike = data_equivalence(_play(copy, _STEPS_AFTER), expected, exact=True)
            return is_alike and _shared_state(env) == shared and own_folder(env) == folder
    except Exception:
        return False


def _as_trained(factory: EnvFactory) -> gym.Env:
    return BatchRow(factory.batch(0, size=2).unwrapped) if factory.spec.is_native else factory(0)  # type: ignore[arg-type]


def _shared_state(env: Any) -> list[bytes | None]:
    """Returns pickles of the plain data in the user's classes and modules, which no instance's pickle includes."""
    inner = vars(env).get("env") or vars(env).get("inner")
    homes = [(kind, sys.modules.get(kind.__module__)) for kind in type(env).__mro__]
    own = [pair for pair in homes if not is_library_file(Path(getattr(pair[1], "__file__", None) or __file__))]
    values = (value for pair in own for home in pair for name, value in vars(home).items() if name[:2] != "__")
    return [dumped(value) for value in values if isinstance(value, _PLAIN)] + (_shared_state(inner) if inner else [])


def _play(env: gym.Env, steps: int) -> list[Any]:
    env.action_space.seed(steps)
    answers = []
    for _ in range(steps):
        answer = env.step(random_action(env))[:4]
        answers.append(pickle.loads(pickle.dumps(answer)))  # the env may reuse its buffer
        if any(answer[2:]):
            env.reset()
    return answers
