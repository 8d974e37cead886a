"""Importing this module loads the kernels from the cache, or compiles them into it."""

import pickle

import numpy as np
from filelock import FileLock

from pipeline.algos.fused import cache, steps, update
from pipeline.algos.fused.models import FusedA2C, FusedPPO
from pipeline.algos.fused.network import Network
from pipeline.algos.fused.optimiser import Optimiser
from pipeline.algos.samples import Samples

MODELS = {"A2C": FusedA2C, "PPO": FusedPPO}


def _call_each_kernel() -> None:
    """Every network has the same types, so the smallest one compiles all that any will need."""

    def floats(*shape: int) -> np.ndarray:
        return np.zeros(shape, np.float32)

    layer, no_parts, unscaled = np.ones((1, 3), np.int64), np.zeros(0, np.int64), np.zeros((4, 0))
    network = Network(floats(3), layer, layer, False, no_parts, no_parts)
    table, dones = floats(1, 1), np.zeros((1, 1), bool)
    noise, latest = np.zeros((1, 1, 1)), np.zeros((1, 3))
    buffer = steps.RolloutBuffer(floats(2, 1, 1), noise, floats(1, 1, 1), table, dones, latest, unscaled, unscaled, 0.0)
    steps.advance(network, buffer, 0)
    steps.actions_of(network, table, np.zeros((1, 1)))
    steps.compute_gae(table, floats(2, 1), dones, 0.0, 0.0)
    values, log_probs = steps.values_of(network, table), steps.log_probs_of(network, table, table)
    samples = Samples(table, table, values, log_probs, floats(1), floats(1))
    optimiser = Optimiser(floats(3), floats(3), np.zeros(1, np.int64), 0.0, 0.0, 1.0, False, 1.0)
    objective = update.Objective(False, False, 0.0, 0.0, 0.0, 0.0, 0.0)
    update.update(network, optimiser, objective, samples, np.zeros((1, 1), np.int64), 1, 0.0)
    update.explained_variance(samples)


with FileLock(cache.folder() / "lock"):  # one process compiles, and the others then find its work
    try:
        _call_each_kernel()
    except (pickle.UnpicklingError, EOFError):  # a damaged cache
        for file in cache.folder().rglob("*.nb[ci]"):
            file.unlink()
        _call_each_kernel()
    cache.marker().touch()
