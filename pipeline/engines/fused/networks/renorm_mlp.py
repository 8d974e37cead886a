"""CrossQ's networks: an MLP with batch renormalisation (Ioffe, 2017) before each layer, as sb3-contrib has it."""

import math
from typing import NamedTuple

import numpy as np

from pipeline.engines.fused.jit import Array, f32, subroutine
from pipeline.engines.fused.networks import mlp
from pipeline.engines.fused.networks.linear import linear, linear_backward, linear_input_gradient
from pipeline.engines.fused.networks.mlp import activate, activation_backward, take

_R_MAX, _D_MAX = 3.0, 5.0
# The rows of a batch's statistics. The last two are derivatives of those used, with respect to the batch's variance.
_BATCH_MEAN, _MEAN, _INVERSE_STD, _D_VARIANCE, _D_MEAN = range(5)


class RenormMLP(NamedTuple):
    """An `MLP` with batch renormalisation. After each layer's biases come its normalisation's scales and biases."""

    parameters: Array
    layers: Array
    is_relu: bool
    running: Array  # by layer: the running mean and variance of each input
    steps: Array  # by layer
    momentum: float
    epsilon: float
    warmup_steps: int
    is_training: bool


@mlp.member.register(RenormMLP)
def member(network: RenormMLP, index: int) -> RenormMLP:
    parameters, layers, is_relu, running, steps, momentum, epsilon, warmup_steps, is_training = network
    return RenormMLP(
        parameters, layers[index], is_relu, running[index], steps[index], momentum, epsilon, warmup_steps, is_training
    )


@subroutine
def in_training(network: RenormMLP) -> RenormMLP:
    return RenormMLP(*network[:-1], True)


@mlp.forward.register(RenormMLP)
def forward(network: RenormMLP, inputs: Array) -> list[Array]:
    """Returns each layer's input, the statistics used and the normalised input, followed by the network's output."""
    activations = [inputs]
    for index in range(len(network.layers)):
        values, norm = activations[-1], _norm_of(network.parameters, network.layers, index)
        statistics, normalized = _statistics(network, index, values), np.empty(values.shape, f32)
        for row in range(len(values)):
            for unit in range(values.shape[1]):
                standardized = (values[row, unit] - statistics[_MEAN, unit]) * statistics[_INVERSE_STD, unit]
                normalized[row, unit] = norm[0, unit] * standardized + norm[1, unit]
        outputs = linear(network.parameters, network.layers, index, normalized)
        if index < len(network.layers) - 1:
            activate(outputs, network.is_relu)
        activations.extend([statistics, normalized, outputs])
    return activations


@mlp.backward.register(RenormMLP)
def backward(
    network: RenormMLP, activations: list[Array], grad_output: Array, gradient: Array, grad_latent: Array | None
) -> None:
    """Fills `gradient` as `mlp.backward` does. The forward pass must have been in training mode."""
    for index in range(len(network.layers) - 1, -1, -1):
        values, statistics, normalized = activations[3 * index : 3 * index + 3]
        linear_backward(gradient, network.layers, index, normalized, grad_output)
        grad_output = linear_input_gradient(network.parameters, network.layers, index, grad_output)
        if grad_latent is not None and index == len(network.layers) - 1:
            mlp.add(grad_output, grad_latent)
        norm, grad_norm = _norm_of(network.parameters, network.layers, index), _norm_of(gradient, network.layers, index)
        _norm_backward(grad_output, values, statistics, norm, grad_norm)
        if index > 0:
            activation_backward(grad_output, values, network.is_relu)


@mlp.input_gradient.register(RenormMLP)
def input_gradient(network: RenormMLP, activations: list[Array], grad_output: Array, rows: Array) -> Array:
    """Returns the loss's gradient at the input. It holds only outside training mode, where statistics are constant."""
    for index in range(len(network.layers) - 1, -1, -1):
        grad_output = linear_input_gradient(network.parameters, network.layers, index, grad_output)
        statistics, norm = activations[3 * index + 1], _norm_of(network.parameters, network.layers, index)
        for row in range(len(grad_output)):
            for unit in range(grad_output.shape[1]):
                grad_output[row, unit] *= norm[0, unit] * statistics[_INVERSE_STD, unit]
        if index > 0:
            activation_backward(grad_output, take(activations[3 * index], rows), network.is_relu)
    return grad_output


@subroutine
def _norm_of(flat: Array, layers: Array, index: int) -> Array:
    width = layers[index, 1]
    start = layers[index, 0] + (width + 1) * layers[index, 2]
    return flat[start : start + 2 * width].reshape(2, width)


@subroutine
def _statistics(network: RenormMLP, index: int, values: Array) -> Array:
    """Returns a layer's statistics. In training mode they are the batch's, and the running ones are updated."""
    (count, width), running, epsilon = values.shape, network.running[index], network.epsilon
    statistics, means, variances = np.zeros((5, width), f32), np.zeros(width), np.zeros(width)
    if not network.is_training:
        for unit in range(width):
            statistics[_MEAN, unit] = running[0, unit]
            statistics[_INVERSE_STD, unit] = 1 / math.sqrt(running[1, unit] + epsilon)
        return statistics
    for row in range(count):
        for unit in range(width):
            means[unit] += values[row, unit] * (1 / count)
    for row in range(count):
        for unit in range(width):
            variances[unit] += (values[row, unit] - means[unit]) ** 2 * (1 / (count - 1))
    for unit in range(width):
        mean, variance, r, d = means[unit], variances[unit], 1.0, 0.0
        if network.steps[index] > network.warmup_steps:
            running_std = math.sqrt(running[1, unit] + epsilon)
            r = min(max(math.sqrt(variance + epsilon) / running_std, 1 / _R_MAX), _R_MAX)
            d = min(max((mean - running[0, unit]) / running_std, -_D_MAX), _D_MAX)
        statistics[_BATCH_MEAN, unit], statistics[_MEAN, unit] = mean, mean - d * math.sqrt(variance) / r
        statistics[_INVERSE_STD, unit] = 1 / math.sqrt(variance / r**2 + epsilon)
        statistics[_D_VARIANCE, unit] = 1 / r**2
        statistics[_D_MEAN, unit] = -d / (2 * r * math.sqrt(variance)) if variance > 1e-30 else 0.0
        running[0, unit] += network.momentum * (mean - running[0, unit])
        running[1, unit] += network.momentum * (variance - running[1, unit])
    network.steps[index] += 1
    return statistics


@subroutine
def _norm_backward(grads: Array, values: Array, statistics: Array, norm: Array, grad_norm: Array) -> None:
    count, width = grads.shape
    grad_norm.fill(0)
    for row in range(count):
        for unit in range(width):
            standardized = (values[row, unit] - statistics[_MEAN, unit]) * statistics[_INVERSE_STD, unit]
            grad_norm[0, unit] += grads[row, unit] * standardized
            grad_norm[1, unit] += grads[row, unit]
    direct, by_mean, by_variance = np.empty(width, f32), np.empty(width, f32), np.empty(width, f32)
    for unit in range(width):
        direct[unit] = norm[0, unit] * statistics[_INVERSE_STD, unit]
        grad_mean = -direct[unit] * grad_norm[1, unit]
        grad_variance = -0.5 * direct[unit] * statistics[_INVERSE_STD, unit] * grad_norm[0, unit]
        grad_batch_variance = grad_variance * statistics[_D_VARIANCE, unit] + grad_mean * statistics[_D_MEAN, unit]
        by_mean[unit], by_variance[unit] = grad_mean / count, 2 * grad_batch_variance / (count - 1)
    for row in range(count):
        for unit in range(width):
            deviation = values[row, unit] - statistics[_BATCH_MEAN, unit]
            grads[row, unit] = direct[unit] * grads[row, unit] + by_mean[unit] + by_variance[unit] * deviation
