"""An ensemble of Q-networks over observations and continuous actions. Each gives one value, or several quantiles."""

from typing import Any, NamedTuple

import numpy as np

from pipeline.engines.fused.jit import Array, f32, subroutine
from pipeline.engines.fused.methods import calls
from pipeline.engines.fused.networks.mlp import backward, forward, input_gradient, member
from pipeline.engines.fused.networks.optimiser import Optimiser, step
from pipeline.engines.fused.off_policy import losses


class Critics(NamedTuple):
    """The critics. `online` and `target` are each an ensemble: an `MLP`, a `DropoutMLP` or a `RenormMLP`."""

    online: Any
    target: Any
    has_quantiles: bool
    optimiser: Optimiser
    hooks: int


@subroutine
def _passes(ensemble: Any, inputs: Array, members: int) -> list[list[Array]]:
    """Returns the activations of each of the first `members` networks."""
    return [forward(member(ensemble, index), inputs) for index in range(members)]


@subroutine
def _outputs(passes: list[list[Array]]) -> Array:
    rows, width = passes[0][-1].shape
    outputs = np.empty((len(passes), rows, width), f32)
    for index in range(len(passes)):
        own = passes[index][-1]
        for row in range(rows):
            for column in range(width):
                outputs[index, row, column] = own[row, column]
    return outputs


@subroutine
def target_values(critics: Critics, inputs: Array) -> Array:
    """Returns the target networks' outputs, by network, row and quantile."""
    return _outputs(_passes(critics.target, inputs, len(critics.online.layers)))


@subroutine
def lowest(outputs: Array, kept: int) -> Array:
    """Returns, for each row, the `kept` lowest of all the networks' outputs, in no order."""
    members, rows, width = outputs.shape
    values, found = np.empty(members * width, f32), np.empty((rows, kept), f32)
    for row in range(rows):
        for index in range(members):
            for column in range(width):
                values[index * width + column] = outputs[index, row, column]
        for last in range(len(values) - 1, kept - 1, -1):
            highest = last
            for column in range(last):
                highest = column if values[column] > values[highest] else highest
            values[highest] = values[last]
        for column in range(kept):
            found[row, column] = values[column]
    return found


@subroutine
def fit(critics: Critics, inputs: Array, targets: Array, weight: float, learning_rate: float) -> float:
    """Takes a gradient step on all the critics. Returns the sum of their mean losses, multiplied by `weight`."""
    passes, is_hooked = _passes(critics.online, inputs, len(critics.online.layers)), critics.hooks & calls.CRITIC_LOSS
    gradient, grad_outputs = np.empty(len(critics.online.parameters), f32), np.zeros((len(passes), len(inputs), 1), f32)
    total = calls.call(calls.CRITIC_LOSS, (_outputs(passes), grad_outputs)) if is_hooked else 0.0
    for index in range(len(passes)):
        values = passes[index][-1]
        if is_hooked:
            loss, grad_output = 0.0, grad_outputs[index]
        elif critics.has_quantiles:
            loss, grad_output = losses.quantile_huber(values, targets, weight / (values.size * targets.shape[1]))
        else:
            loss, grad_output = losses.squared_error(values, targets, weight / values.size)
        backward(member(critics.online, index), passes[index], grad_output, gradient, None)
        total += loss
    calls.add_parameter_gradient(is_hooked, critics.online.parameters, gradient)
    step(critics.optimiser, critics.online.parameters, gradient, learning_rate)
    return total


@subroutine
def users_actor_loss(critics: Critics, inputs: Array, actions: Array, log_probs: Array) -> tuple[float, Array, Array]:
    """Returns the loss that the user's `actor_loss` gives, and its gradients at `actions` and at `log_probs`."""
    passes, rows = _passes(critics.online, inputs, len(critics.online.layers)), np.empty(len(inputs), np.int64)
    grad_q, grad_actions = np.zeros((len(passes), len(inputs), 1), f32), np.zeros(actions.shape, f32)
    grad_log_probs, first = np.zeros(len(log_probs)), inputs.shape[1] - actions.shape[1]
    loss = calls.call(
        calls.ACTOR_LOSS, ((_outputs(passes), grad_q), (actions, grad_actions), (log_probs, grad_log_probs))
    )
    for row in range(len(rows)):
        rows[row] = row
    for index in range(len(passes)):
        own = input_gradient(member(critics.online, index), passes[index], grad_q[index], rows)
        for row in range(len(rows)):
            for part in range(actions.shape[1]):
                grad_actions[row, part] += own[row, first + part]
    return loss, grad_actions, grad_log_probs


@subroutine
def value_gradient(critics: Critics, inputs: Array, members: int, takes_mean: bool) -> tuple[float, Array]:
    """Returns the batch's mean value under the first `members` networks, and its gradient at `inputs`.

    A row's value is the mean of their outputs, or else the least. Then only that network's backward pass has the row.
    """
    activations = _passes(critics.online, inputs, members)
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
            own = input_gradient(member(critics.online, index), activations[index], grad_output, rows[:count])
            for row in range(count):
                for column in range(inputs.shape[1]):
                    gradient[rows[row], column] += own[row, column]
    return value, gradient
