"""Gradient clipping, then a step of Adam or RMSprop, as torch takes them."""

import math
from typing import NamedTuple

import numpy as np

from pipeline.algos.fused.jit import kernel
from pipeline.algos.fused.network import Array, f32

_TINY = f32(1e-30)  # a dead unit's moments would decay into denormals, which are a hundred times slower


class Optimiser(NamedTuple):
    """RMSprop is Adam with no momentum and no correction for bias."""

    exp_avg: Array
    exp_avg_sq: Array
    steps: Array  # one count, in an array so that a kernel can raise it
    beta1: float
    beta2: float
    epsilon: float
    corrects_bias: bool
    max_grad_norm: float


@kernel
def step(optimiser: Optimiser, parameters: Array, gradient: Array, learning_rate: float) -> None:
    exp_avg, exp_avg_sq = optimiser.exp_avg, optimiser.exp_avg_sq
    optimiser.steps[0] += 1
    count = float(optimiser.steps[0]) if optimiser.corrects_bias else math.inf
    clip = f32(min(1.0, optimiser.max_grad_norm / (math.sqrt(np.dot(gradient, gradient)) + 1e-6)))
    step_size, scale = f32(learning_rate / (1 - optimiser.beta1**count)), f32((1 - optimiser.beta2**count) ** -0.5)
    beta1, one_minus_beta1 = f32(optimiser.beta1), f32(1 - optimiser.beta1)
    beta2, one_minus_beta2, epsilon = f32(optimiser.beta2), f32(1 - optimiser.beta2), f32(optimiser.epsilon)
    for index in range(len(parameters)):
        grad = gradient[index] * clip
        m = beta1 * exp_avg[index] + one_minus_beta1 * grad
        v = beta2 * exp_avg_sq[index] + one_minus_beta2 * grad * grad
        exp_avg[index] = f32(0) if abs(m) < _TINY else m
        exp_avg_sq[index] = f32(0) if v < _TINY else v
        parameters[index] -= step_size * m / (np.sqrt(v) * scale + epsilon)
