"""An actor and a critic whose parameters are one flat float32 array, with their forward and backward passes."""

from typing import NamedTuple

import numpy as np

from pipeline.algos.fused.jit import kernel

f32 = np.float32
Array = np.ndarray


class Network(NamedTuple):
    """A layer is a row of (offset, inputs, outputs). Its weights lie at the offset, and its biases follow."""

    parameters: Array  # a Gaussian policy's log_std comes first
    actor: Array
    critic: Array
    is_relu: bool
    categories: Array  # the size of each part of a discrete observation, or empty
    choices: Array  # the size of each part of a discrete action, or empty


@kernel
def features(network: Network, observations: Array) -> Array:
    """Discrete observations become one-hot."""
    if len(network.categories) == 0:
        return observations
    encoded = np.zeros((len(observations), network.actor[0, 1]), f32)
    for row in range(len(observations)):
        start = 0
        for part, size in enumerate(network.categories):
            if not 0 <= observations[row, part] < size:
                raise ValueError("the env gave an observation outside its discrete observation_space")
            encoded[row, start + int(observations[row, part])] = 1
            start += size
    return encoded


@kernel
def forward(network: Network, layers: Array, inputs: Array) -> list[Array]:
    """The input of each layer, and last the output."""
    activations = [inputs]
    for index in range(len(layers)):
        weight, bias = _layer(network.parameters, layers[index])
        outputs = np.dot(activations[-1], weight.T)
        for row in range(len(outputs)):
            for unit in range(len(bias)):
                outputs[row, unit] += bias[unit]
        if index < len(layers) - 1:
            _activate(outputs.reshape(outputs.size), network.is_relu)
        activations.append(outputs)
    return activations


@kernel
def backward(network: Network, layers: Array, activations: list[Array], grad_output: Array, gradient: Array) -> None:
    """Backpropagation: from the loss's gradient at the output to that of these layers' parameters."""
    for index in range(len(layers) - 1, -1, -1):
        weight_gradient, bias_gradient = _layer(gradient, layers[index])
        inputs = activations[index]
        np.dot(grad_output.T, inputs, weight_gradient)
        bias_gradient[:] = 0
        for row in range(len(grad_output)):
            for unit in range(len(bias_gradient)):
                bias_gradient[unit] += grad_output[row, unit]
        if index > 0:
            grad_output = np.dot(grad_output, _layer(network.parameters, layers[index])[0])
            _activation_backward(grad_output.reshape(grad_output.size), inputs.reshape(inputs.size), network.is_relu)


@kernel
def _layer(flat: Array, layer: Array) -> tuple[Array, Array]:
    start, inputs, outputs = layer[0], layer[1], layer[2]
    middle = start + inputs * outputs
    return flat[start:middle].reshape(outputs, inputs), flat[middle : middle + outputs]


@kernel
def _activate(values: Array, is_relu: bool) -> None:
    if is_relu:
        for index in range(len(values)):
            values[index] = f32(0) if values[index] < 0 else values[index]
    else:
        for index in range(len(values)):
            values[index] = tanh(values[index])


@kernel
def _activation_backward(grad_output: Array, outputs: Array, is_relu: bool) -> None:
    if is_relu:
        for index in range(len(grad_output)):
            grad_output[index] = grad_output[index] if outputs[index] > 0 else f32(0)
    else:
        for index in range(len(grad_output)):
            grad_output[index] *= f32(1) - outputs[index] * outputs[index]


@kernel
def tanh(x: np.float32) -> np.float32:
    """A rational fit, which vectorises where libm's call does not. The coefficients are Eigen's."""
    limit = f32(7.90531110763549805)
    x = limit if x > limit else x
    x = -limit if x < -limit else x
    s = x * x
    numerator = (f32(-2.76076847742355e-16) * s + f32(2.00018790482477e-13)) * s + f32(-8.60467152213735e-11)
    numerator = (numerator * s + f32(5.12229709037114e-08)) * s + f32(1.48572235717979e-05)
    numerator = (numerator * s + f32(6.37261928875436e-04)) * s + f32(4.89352455891786e-03)
    denominator = (f32(1.19825839466702e-06) * s + f32(1.18534705686654e-04)) * s + f32(2.26843463243900e-03)
    return x * numerator / (denominator * s + f32(4.89352518554385e-03))
