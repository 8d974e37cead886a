"""Importing a module of this package loads the kernels of one family of algorithms, or compiles them into the cache."""

import pickle
from contextlib import suppress
from copy import deepcopy
from typing import Any

from filelock import FileLock
from stable_baselines3.common.logger import Logger

from pipeline.engines.fused import cache
from pipeline.envs.make import EnvFactory
from pipeline.envs.vec_env.seeded import SeededVecEnv
from pipeline.seeds import globals_preserved
from pipeline.spec import EnvSpec

_DAMAGED = pickle.UnpicklingError, EOFError
TINY_OFF_POLICY = {"buffer_size": 8, "learning_starts": 2, "batch_size": 2, "policy_kwargs": {"net_arch": [1]}}


def load_kernels(module: str, algorithm: Any, env_id: str, **arguments: Any) -> None:
    """Loads or compiles a family's kernels by training a tiny model, which uses the same types as any other."""

    def train() -> None:
        envs = SeededVecEnv(EnvFactory(EnvSpec(id=env_id, n_envs=1)), seed=0)
        policy = next(name for name in algorithm.policy_aliases if name.startswith("Mlp"))
        model = algorithm(policy, envs, device="cpu", **deepcopy(arguments))  # SB3 writes into them
        model.set_logger(Logger(folder=None, output_formats=[]))
        model.learn(4, log_interval=None)

    with globals_preserved():
        if cache.marker(module).exists():
            with suppress(*_DAMAGED):
                train()
                return
        with FileLock(cache.folder() / "lock"):  # families share kernels, and Numba's index is not safe for two writers
            try:
                train()
            except _DAMAGED:
                for file in [*cache.folder().rglob("*.nb[ci]"), *cache.folder().glob("*.complete")]:
                    file.unlink(missing_ok=True)
                train()
            cache.marker(module).touch()
