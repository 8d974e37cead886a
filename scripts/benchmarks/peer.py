"""Runs in the peers' venv: trains with stock SB3 or SBX, or steps the bare env, and prints steps a second."""

import importlib
import json
import sys
import time
from typing import Any

import gymnasium as gym


def bare_rate(env_id: str, steps: int) -> float:
    env = gym.make(env_id, disable_env_checker=True)
    actions = [env.action_space.sample() for _ in range(1000)]
    env.reset(seed=0)
    started = time.perf_counter()
    for step in range(steps):
        _, _, terminated, truncated, _ = env.step(actions[step % 1000])
        if terminated or truncated:
            env.reset()
    return steps / (time.perf_counter() - started)


def training_rate(library: str, case: dict[str, Any], steps: int) -> float:
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    venv = make_vec_env(case["env"], case["n_envs"], seed=0)
    algorithm = getattr(importlib.import_module(library), case["algo"].upper())
    model = algorithm("MlpPolicy", VecNormalize(venv) if case["normalize"] else venv, seed=0, **case["arguments"])
    model.learn(1)  # imports and compilation are not counted
    started = time.perf_counter()
    model.learn(steps)
    return model.num_timesteps / (time.perf_counter() - started)


if __name__ == "__main__":
    library, case, steps = json.loads(sys.argv[1])
    print(bare_rate(case["env"], steps) if library == "env" else training_rate(library, case, steps))
