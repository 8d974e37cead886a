"""Gradient clipping, a step of Adam or RMSprop, and Polyak averaging, as torch and SB3 do them."""

import inspect
import math
from typing import Any, NamedTuple

import numpy as np
import torch

from pipeline.engines.fused.jit import Array, f32, kernel, subroutine

_TINY = f32(1e-30)  # a dead unit's moments would decay into denormals, which are a hundred times slower


class Optimiser(NamedTuple):
    """The state and settings of Adam. RMSprop is the same, with no momentum and no correction for bias."""

    exp_avg: Array
    exp_avg_sq: Array
    steps: Array  # one count, in an array so that a kernel can raise it
    beta1: float
    beta2: float
    epsilon: float
    corrects_bias: bool
    max_grad_norm: float = math.inf  # unused: released resume states have it


def new_optimiser(size: int, policy_kwargs: dict[str, Any], **adam: Any) -> Optimiser:
    """Makes the policy's optimiser. `adam` has the options that the policy gives Adam when its kwargs have none."""
    kind, given = policy_kwargs.get("optimizer_class", torch.optim.Adam), policy_kwargs.get("optimizer_kwargs")
    is_adam = kind is torch.optim.Adam
    if given is None:
        given = adam if is_adam else {}
    settings = {name: parameter.default for name, parameter in inspect.signature(kind).parameters.items()} | given
    beta1, beta2 = map(float, settings["betas"] if is_adam else (0, settings["alpha"]))
    state = np.zeros(size, f32), np.zeros(size, f32), np.zeros(1, np.int64)
    return Optimiser(*state, beta1, beta2, float(settings["eps"]), is_adam)


@subroutine
def clip_grad_norm(gradient: Array, max_norm: float) -> None:
    scale = f32(max_norm / (math.sqrt(np.dot(gradient, gradient)) + 1e-6))
    if scale < 1:
        for index in range(len(gradient)):
            gradient[index] *= scale


@subroutine
def step(optimiser: Optimiser, parameters: Array, gradient: Array, learning_rate: float) -> None:
    exp_avg, exp_avg_sq = optimiser.exp_avg, optimiser.exp_avg_sq
    optimiser.steps[0] += 1
    count = float(optimiser.steps[0]) if optimiser.corrects_bias else math.inf
    step_size, scale = f32(learning_rate / (1 - optimiser.beta1**count)), f32((1 - optimiser.beta2**count) ** -0.5)
    beta1, one_minus_beta1 = f32(optimiser.beta1), f32(1 - optimiser.beta1)
    beta2, one_minus_beta2, epsilon = f32(optimiser.beta2), f32(1 - optimiser.beta2), f32(optimiser.epsilon)
    for index in range(len(parameters)):
        grad = gradient[index]
        m = beta1 * exp_avg[index] + one_minus_beta1 * grad
        v = beta2 * exp_avg_sq[index] + one_minus_beta2 * grad * grad
        exp_avg[index] = f32(0) if abs(m) < _TINY else m
        exp_avg_sq[index] = f32(0) if v < _TINY else v
        parameters[index] -= step_size * m / (np.sqrt(v) * scale + epsilon)


@kernel
def polyak_update(parameters: Array, target: Array, tau: float) -> None:
    kept, taken = f32(1 - tau), f32(tau)
    for index in range(len(target)):
        target[index] = kept * target[index] + taken * parameters[index]
