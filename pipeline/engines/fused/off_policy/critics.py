"""An ensemble of Q-networks over observations and continuous actions. Each gives one value, or several quantiles."""

from typing import Any, NamedTuple

import numpy as np

from pipeline.engines.fused.jit import Array, f32, subroutine
from pipeline.engines.fused.networks.mlp import backward, forward, input_gradient, member
from pipeline.engines.fused.networks.optimiser import Optimiser, step
from pipeline.engines.fused.off_policy import losses


class Critics(NamedTuple):
    """The critics. `online` and `target` are each an ensemble: an `MLP`, a `DropoutMLP` or a `RenormMLP`."""

    online: Any
    target: Any
    has_quantiles: bool
    optimiser: Optimiser


@subroutine
def target_values(critics: Critics, inputs: Array, kept: int) -> Array:
    """Returns, for each row, the `kept` lowest of all the target networks' outputs, in no order."""
    width = critics.online.layers[0, -1, 2]
    values = np.empty((len(inputs), len(critics.online.layers) * width), f32)
    for index in range(len(critics.online.layers)):
        outputs = forward(member(critics.target, index), inputs)[-1]
        for row in range(len(inputs)):
            for column in range(width):
                values[row, index * width + column] = outputs[row, column]
    lowest = np.empty((len(inputs), kept), f32)
    for row in range(len(inputs)):
        for last in range(values.shape[1] - 1, kept - 1, -1):
            highest = last
            for column in range(last):
                highest = column if values[row, column] > values[row, highest] else highest
            values[row, highest] = values[row, last]
        for column in range(kept):
            lowest[row, column] = values[row, column]
    return lowest


@subroutine
def fit(critics: Critics, inputs: Array, targets: Array, weight: float, learning_rate: float) -> float:
    """Takes a gradient step on all the critics. Returns the sum of their mean losses, multiplied by `weight`."""
    total, gradient = 0.0, np.empty(len(critics.online.parameters), f32)
    for index in range(len(critics.online.layers)):
        network = member(critics.online, index)
        activations = forward(network, inputs)
        values = activations[-1]
        if critics.has_quantiles:
            loss, grad_output = losses.quantile_huber(values, targets, weight / (values.size * targets.shape[1]))
        else:
            loss, grad_output = losses.squared_error(values, targets, weight / values.size)
        backward(network, activations, grad_output, gradient, None)
        total += loss
    step(critics.optimiser, critics.online.parameters, gradient, learning_rate)
    return total


@subroutine
def value_gradient(critics: Critics, inputs: Array, members: int, takes_mean: bool) -> tuple[float, Array]:
    """Returns the batch's mean value under the first `members` networks, and its gradient at `inputs`.

    A row's value is the mean of their outputs, or else the least. Then only that network's backward pass has the row.
    """
    networks = [member(critics.online, index) for index in range(members)]
    activations = [forward(network, inputs) for network in networks]
    least, rows = np.zeros(len(inputs), np.int64), np.empty(len(inputs), np.int64)
    for index in range(1, members):
        for row in range(len(inputs)):
            if activations[index][-1][row, 0] < activations[least[row]][-1][row, 0]:
                least[row] = index
    value, gradient = 0.0, np.zeros(inputs.shape, f32)
    for index in range(members):
        outputs, count = activations[index][-1], 0
        weight = 1 / (outputs.size * (members if takes_mean else 1))
        for row in range(len(inputs)):
            if takes_mean or least[row] == index:
                rows[count], count = row, count + 1
                for output in outputs[row]:
                    value += weight * output
        if count:
            grad_output = np.full((count, outputs.shape[1]), weight, f32)
            own = input_gradient(networks[index], activations[index], grad_output, rows[:count])
            for row in range(count):
                for column in range(inputs.shape[1]):
                    gradient[rows[row], column] += own[row, column]
    return value, gradient
