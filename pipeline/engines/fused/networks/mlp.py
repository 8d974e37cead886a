"""A multilayer perceptron whose parameters lie in a flat float32 array, with its forward and backward passes."""

from typing import NamedTuple

import numpy as np

from pipeline.engines.fused.jit import Array, f32, kernel, singledispatch, subroutine
from pipeline.engines.fused.networks.layer_norm import norm_gradient, norm_of, normalize, normalize_backward
from pipeline.engines.fused.networks.linear import linear, linear_backward, linear_input_gradient


class MLP(NamedTuple):
    """A network, with `layers` as `linear` takes them.

    After a layer's biases come the parameters of its normalisation. All hidden layers have one, or none does.
    """

    parameters: Array
    layers: Array
    is_relu: bool


@singledispatch
def member(mlp: MLP, index: int) -> MLP:
    """Returns one network of an ensemble. An ensemble's `layers` has an extra first axis."""
    return MLP(mlp.parameters, mlp.layers[index], mlp.is_relu)


@singledispatch
def forward(mlp: MLP, inputs: Array) -> list[Array]:
    """Returns the input of each layer, followed by the network's output.

    With layer normalisation, each hidden output is preceded by its standardised values and their scale factors.
    """
    activations = [inputs]
    for index in range(len(mlp.layers)):
        outputs = linear(mlp.parameters, mlp.layers, index, activations[-1])
        if index < len(mlp.layers) - 1:
            if mlp.layers[0, 3]:
                activations.append(outputs)
                scales, outputs = normalize(outputs, norm_of(mlp.parameters, mlp.layers, index))
                activations.append(scales)
            activate(outputs, mlp.is_relu)
        activations.append(outputs)
    return activations


@singledispatch
def backward(
    mlp: MLP, activations: list[Array], grad_output: Array, gradient: Array, grad_latent: Array | None
) -> Array:
    """Fills `gradient` with the loss's gradient at the parameters, given its gradient at the output.

    `grad_latent` is its gradient at the last layer's input by any other path. Returns that at the first layer's output.
    """
    for index in range(len(mlp.layers) - 1, -1, -1):
        at = 3 * index if mlp.layers[0, 3] else index
        linear_backward(gradient, mlp.layers, index, activations[at], grad_output)
        if index > 0:
            grad_output = linear_input_gradient(mlp.parameters, mlp.layers, index, grad_output)
            if grad_latent is not None and index == len(mlp.layers) - 1:
                add(grad_output, grad_latent)
            activation_backward(grad_output, activations[at], mlp.is_relu)
            if mlp.layers[0, 3]:
                standardized, scales = activations[at - 2], activations[at - 1]
                norm_gradient(grad_output, standardized, norm_of(gradient, mlp.layers, index - 1))
                normalize_backward(grad_output, standardized, scales, norm_of(mlp.parameters, mlp.layers, index - 1))
    return grad_output


@singledispatch
def input_gradient(mlp: MLP, activations: list[Array], grad_output: Array, rows: Array) -> Array:
    """Returns the loss's gradient at the input. `grad_output` and the result have only those `rows` of the batch."""
    for index in range(len(mlp.layers) - 1, -1, -1):
        grad_output = linear_input_gradient(mlp.parameters, mlp.layers, index, grad_output)
        if index > 0:
            at = 3 * index if mlp.layers[0, 3] else index
            activation_backward(grad_output, take(activations[at], rows), mlp.is_relu)
            if mlp.layers[0, 3]:
                standardized, scales = take(activations[at - 2], rows), take(activations[at - 1], rows)
                normalize_backward(grad_output, standardized, scales, norm_of(mlp.parameters, mlp.layers, index - 1))
    return grad_output


@subroutine
def activate(table: Array, is_relu: bool) -> None:
    values = table.reshape(table.size)
    if is_relu:
        for index in range(len(values)):
            values[index] = f32(0) if values[index] < 0 else values[index]
    else:
        for index in range(len(values)):
            values[index] = tanh(values[index])


@subroutine
def activation_backward(grad_output: Array, activations: Array, is_relu: bool) -> None:
    grads, outputs = grad_output.reshape(grad_output.size), activations.reshape(activations.size)
    if is_relu:
        for index in range(len(grads)):
            grads[index] = grads[index] if outputs[index] > 0 else f32(0)
    else:
        for index in range(len(grads)):
            grads[index] *= f32(1) - outputs[index] * outputs[index]


@subroutine
def add(table: Array, other: Array) -> None:
    for row in range(len(table)):
        for column in range(table.shape[1]):
            table[row, column] += other[row, column]


@subroutine
def take(table: Array, rows: Array) -> Array:
    taken = np.empty((len(rows), table.shape[1]), f32)
    for index in range(len(rows)):
        row = rows[index]
        for column in range(table.shape[1]):
            taken[index, column] = table[row, column]
    return taken


@kernel
def tanh(x: np.float32) -> np.float32:
    """Computes tanh by a rational fit with Eigen's coefficients, which vectorises where libm's call does not."""
    limit = f32(7.90531110763549805)
    x = limit if x > limit else x
    x = -limit if x < -limit else x
    s = x * x
    numerator = (f32(-2.76076847742355e-16) * s + f32(2.00018790482477e-13)) * s + f32(-8.60467152213735e-11)
    numerator = (numerator * s + f32(5.12229709037114e-08)) * s + f32(1.48572235717979e-05)
    numerator = (numerator * s + f32(6.37261928875436e-04)) * s + f32(4.89352455891786e-03)
    denominator = (f32(1.19825839466702e-06) * s + f32(1.18534705686654e-04)) * s + f32(2.26843463243900e-03)
    return x * numerator / (denominator * s + f32(4.89352518554385e-03))
