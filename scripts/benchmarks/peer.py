"""Runs in the peers' venv: trains with stock SB3, SBX or RLtools, or steps the bare env, and prints a figure."""

import argparse
import importlib
import json
import math
import sys
import tempfile
import time
from typing import Any

import gymnasium as gym
import numpy as np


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


def _model(library: str, case: dict[str, Any]) -> Any:
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

    module = importlib.import_module(library)
    algorithm = next(getattr(module, name) for name in module.__all__ if name.lower() == case["algo"].replace("_", ""))
    if case["env"].startswith("ale_py:"):
        return algorithm(
            "CnnPolicy", VecFrameStack(make_atari_env(case["env"], case["n_envs"]), 4), **case["arguments"]
        )
    venv = make_vec_env(case["env"], case["n_envs"], seed=0)
    policy = next(name for name in algorithm.policy_aliases if name.startswith("Mlp"))
    return algorithm(policy, VecNormalize(venv) if case["normalize"] else venv, seed=0, **case["arguments"])


def _zoo_model(case: dict[str, Any]) -> Any:
    """As `rl_zoo3.train` builds it, with the Zoo's own values and no evaluation."""
    importlib.import_module("rl_zoo3.import_envs")
    kind = importlib.import_module("rl_zoo3.exp_manager").ExperimentManager
    manager = kind(argparse.Namespace(), case["algo"], case["env"], tempfile.mkdtemp(), eval_freq=-1, verbose=0)
    return manager.setup_experiment()[0]


def training_rate(library: str, case: dict[str, Any], steps: int) -> float:
    model = _zoo_model(case) if library == "rl_zoo3" else _model(library, case)
    model.learn(getattr(model, "learning_starts", 0) + 8)  # imports, compilation and random play are not counted
    before, started = model.num_timesteps, time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    return (model.num_timesteps - before) / (time.perf_counter() - started)


def rltools_rate(case: dict[str, Any], steps: int) -> float:
    """SAC with two hidden layers. Its build against MKL fails in a process that has imported torch."""

    def make() -> gym.Env:
        env = gym.wrappers.RescaleAction(gym.make(case["env"], disable_env_checker=True), np.float32(-1), np.float32(1))
        env.reset(seed=0)
        return env

    size, width = case["arguments"]["batch_size"], case["arguments"]["policy_kwargs"]["net_arch"][0]
    shape = {"ACTOR_BATCH_SIZE": size, "CRITIC_BATCH_SIZE": size, "ACTOR_HIDDEN_DIM": width, "CRITIC_HIDDEN_DIM": width}
    module = importlib.import_module("rltools").SAC(
        make, enable_evaluation=False, interface_name=f"sac{width}", STEP_LIMIT=2 * size + steps, **shape
    )
    state = module.State(0)
    for _ in range(2 * size):
        state.step()
    started = time.perf_counter()
    for _ in range(steps):
        state.step()
    return steps / (time.perf_counter() - started)


def seconds_to_score(library: str, case: dict[str, Any]) -> float:
    """Of the processor, for training alone, until the mean of the evaluation episodes first reaches the score."""
    from stable_baselines3.common.evaluation import evaluate_policy

    model, env, spent, score = _model(library, case), gym.make(case["env"]), 0.0, -math.inf
    while score < case["score"]:
        started = time.process_time()
        model.learn(case["every"], reset_num_timesteps=False)
        spent += time.process_time() - started
        score = evaluate_policy(model, env, case["episodes"], warn=False)[0]  # type: ignore[assignment]
        print(f"Step {model.num_timesteps:,}: {score:,.0f} after {spent:,.0f} s", file=sys.stderr, flush=True)
    return spent


if __name__ == "__main__":
    library, case, steps = json.loads(sys.argv[1])
    if "score" in case:
        print(seconds_to_score(library, case))
    elif library == "rltools":
        print(rltools_rate(case, steps))
    else:
        print(bare_rate(case["env"], steps) if library == "env" else training_rate(library, case, steps))
