"""Gradient clipping, then a step of Adam or RMSprop, as torch takes them."""

import math
from typing import NamedTuple

import numpy as np

from pipeline.algos.fused.jit import kernel
from pipeline.algos.fused.network import Array, f32

_TINY = f32(1e-30)  # a dead unit's moments would decay into denormals, which are a hundred times slower


class Optimiser(NamedTuple):
    """RMSprop is Adam with no momentum and no correction for bias."""

    mean: Array
    square: Array
    steps: Array  # one count, in an array so that a kernel can raise it
    beta1: float
    beta2: float
    epsilon: float
    corrects_bias: bool
    max_grad_norm: float


@kernel
def step(optimiser: Optimiser, parameters: Array, gradient: Array, learning_rate: float) -> None:
    mean, square = optimiser.mean, optimiser.square
    optimiser.steps[0] += 1
    count = float(optimiser.steps[0]) if optimiser.corrects_bias else math.inf
    clip = f32(min(1.0, optimiser.max_grad_norm / (math.sqrt(np.dot(gradient, gradient)) + 1e-6)))
    size, scale = f32(learning_rate / (1 - optimiser.beta1**count)), f32((1 - optimiser.beta2**count) ** -0.5)
    beta1, rest1 = f32(optimiser.beta1), f32(1 - optimiser.beta1)
    beta2, rest2, epsilon = f32(optimiser.beta2), f32(1 - optimiser.beta2), f32(optimiser.epsilon)
    for index in range(len(parameters)):
        slope = gradient[index] * clip
        first = beta1 * mean[index] + rest1 * slope
        second = beta2 * square[index] + rest2 * slope * slope
        mean[index] = f32(0) if abs(first) < _TINY else first
        square[index] = f32(0) if second < _TINY else second
        parameters[index] -= size * first / (np.sqrt(second) * scale + epsilon)
