"""DroQ's critic: an MLP with dropout and then layer normalisation (Ba et al., 2016) before each activation.

It sums each row in another order than `layer_norm` does, and the weights of released configs depend on that order.
"""

import math
from typing import NamedTuple

import numpy as np

from pipeline.engines.fused.jit import Array, f32, subroutine
from pipeline.engines.fused.networks import mlp
from pipeline.engines.fused.networks.layer_norm import EPSILON, norm_gradient, norm_of
from pipeline.engines.fused.networks.linear import linear, linear_backward, linear_input_gradient
from pipeline.engines.fused.networks.mlp import activate, activation_backward, take


class DropoutMLP(NamedTuple):
    """An `MLP` with dropout. After each hidden layer's biases come its normalisation's weights and biases."""

    parameters: Array
    layers: Array
    is_relu: bool
    rate: float
    generator: np.random.Generator


@mlp.member.register(DropoutMLP)
def member(network: DropoutMLP, index: int) -> DropoutMLP:
    return DropoutMLP(network.parameters, network.layers[index], network.is_relu, network.rate, network.generator)


@mlp.forward.register(DropoutMLP)
def forward(network: DropoutMLP, inputs: Array) -> list[Array]:
    """Returns the activations. Each hidden output is preceded by its standardised values and their scale factors."""
    activations = [inputs]
    for index in range(len(network.layers)):
        values = linear(network.parameters, network.layers, index, activations[-1])
        if index < len(network.layers) - 1:
            factors = _dropout_factors(network, values)
            _standardize(values, factors)
            activations.append(values)
            activations.append(factors)
            values = _affine(values, norm_of(network.parameters, network.layers, index))
            activate(values, network.is_relu)
        activations.append(values)
    return activations


@mlp.backward.register(DropoutMLP)
def backward(network: DropoutMLP, activations: list[Array], grad_output: Array, gradient: Array, _: None) -> None:
    for index in range(len(network.layers) - 1, -1, -1):
        linear_backward(gradient, network.layers, index, activations[3 * index], grad_output)
        if index > 0:
            standardized, factors, outputs = activations[3 * index - 2 : 3 * index + 1]
            grad_output = linear_input_gradient(network.parameters, network.layers, index, grad_output)
            activation_backward(grad_output, outputs, network.is_relu)
            norm_gradient(grad_output, standardized, norm_of(gradient, network.layers, index - 1))
            _norm_backward(grad_output, standardized, factors, norm_of(network.parameters, network.layers, index - 1))


@mlp.input_gradient.register(DropoutMLP)
def input_gradient(network: DropoutMLP, activations: list[Array], grad_output: Array, rows: Array) -> Array:
    for index in range(len(network.layers) - 1, -1, -1):
        grad_output = linear_input_gradient(network.parameters, network.layers, index, grad_output)
        if index > 0:
            standardized, factors, outputs = [take(table, rows) for table in activations[3 * index - 2 : 3 * index + 1]]
            activation_backward(grad_output, outputs, network.is_relu)
            _norm_backward(grad_output, standardized, factors, norm_of(network.parameters, network.layers, index - 1))
    return grad_output


@subroutine
def _dropout_factors(network: DropoutMLP, values: Array) -> Array:
    """Returns each unit's dropout factor. Few units are dropped, so it draws the geometric gaps between them."""
    factors, position = np.full(values.size, 1 / (1 - network.rate), f32), -1.0
    while network.rate > 0:
        position += 1 + np.floor(math.log1p(-network.generator.random()) / math.log1p(-network.rate))
        if position >= len(factors):
            break
        factors[int(position)] = 0
    return factors.reshape(values.shape)


@subroutine
def _standardize(values: Array, factors: Array) -> None:
    """Applies dropout and standardises each row, in place. Sums are dot products, which vectorise without fastmath."""
    width = values.shape[1]
    ones = np.ones(width, f32)
    for row in range(len(values)):
        for unit in range(width):
            values[row, unit] *= factors[row, unit]
        mean = np.dot(values[row], ones) / f32(width)
        for unit in range(width):
            values[row, unit] -= mean
        scale = f32(1 / math.sqrt(np.dot(values[row], values[row]) / width + EPSILON))
        for unit in range(width):
            values[row, unit] *= scale
            factors[row, unit] *= scale


@subroutine
def _affine(values: Array, norm: Array) -> Array:
    outputs = np.empty(values.shape, f32)
    for row in range(len(values)):
        for unit in range(values.shape[1]):
            outputs[row, unit] = values[row, unit] * norm[0, unit] + norm[1, unit]
    return outputs


@subroutine
def _norm_backward(grads: Array, standardized: Array, factors: Array, norm: Array) -> None:
    width = grads.shape[1]
    ones = np.ones(width, f32)
    for row in range(len(grads)):
        for unit in range(width):
            grads[row, unit] *= norm[0, unit]
        mean, projection = np.dot(grads[row], ones) / f32(width), np.dot(grads[row], standardized[row]) / f32(width)
        for unit in range(width):
            grads[row, unit] = factors[row, unit] * (grads[row, unit] - mean - standardized[row, unit] * projection)
