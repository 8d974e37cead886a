"""An env's state as a pickle, and a test of whether that pickle can be believed."""

import pickle
from contextlib import closing
from typing import Any

import cloudpickle
import gymnasium as gym
from gymnasium.utils.env_checker import data_equivalence

from pipeline.envs.make import EnvFactory
from pipeline.envs.masks import action_masks, sample_legal
from pipeline.seeds import globals_preserved

_STEPS_BEFORE, _STEPS_AFTER = 10, 50


def dumped(env: gym.Env) -> bytes | None:
    try:
        return cloudpickle.dumps(env)
    except Exception:  # it holds a socket, a lock or a simulator's handle
        return None


def survives_pickling(factory: EnvFactory) -> bool:
    """Some envs, such as MuJoCo's, pickle without their state and say nothing. So a copy must play on alike."""
    try:
        with globals_preserved(), closing(factory(0)) as env:
            env.reset(seed=0)
            _play(env, _STEPS_BEFORE)
            state, expected = cloudpickle.dumps(env), _play(env, _STEPS_AFTER)
            with closing(pickle.loads(state)) as twin:
                return data_equivalence(_play(twin, _STEPS_AFTER), expected, exact=True)
    except Exception:
        return False


def _play(env: gym.Env, steps: int) -> list[Any]:
    env.action_space.seed(steps)
    answers = []
    for _ in range(steps):
        answer = env.step(sample_legal(env.action_space, action_masks(env)))[:4]
        answers.append(pickle.loads(pickle.dumps(answer)))  # the env may reuse its buffer
        if any(answer[2:]):
            env.reset()
    return answers
