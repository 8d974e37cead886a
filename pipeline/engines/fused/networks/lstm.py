"""An LSTM (Hochreiter and Schmidhuber, 1997) as torch has it, run over rows that form sequences.

Its `layers` are those of `parameters.lstm_layers`. A row's `memory` is its state before the step: the hidden states of
all layers, and then their cell states. A row that `continues` a sequence takes that state from the row above instead.
"""

import numpy as np

from pipeline.engines.fused.jit import Array, f32, subroutine
from pipeline.engines.fused.networks.linear import layer_of, linear, linear_backward, linear_input_gradient
from pipeline.engines.fused.networks.mlp import tanh

SAVED = 5  # arrays for each layer: the gates, the hidden and cell states before the step, and the cell and hidden after


@subroutine
def forward(parameters: Array, layers: Array, inputs: Array, memory: Array, continues: Array) -> list[Array]:
    """Returns the input, followed by the `SAVED` arrays of each layer. The last of those is the output."""
    saved, units = [inputs], layers[1, 1]
    recurrent, scales = np.empty(4 * units, f32), np.empty(4 * units, f32)
    for gate in range(4 * units):  # the gates are i, f, g and o. A sigmoid is (1 + tanh(x / 2)) / 2.
        scales[gate] = 1.0 if gate // units == 2 else 0.5
    for index in range(0, len(layers), 2):
        gates, (weight, bias) = linear(parameters, layers, index, saved[-1]), layer_of(parameters, layers, index + 1)
        shape, first = (len(inputs), units), index // 2 * units
        old_hidden, old_cell = np.empty(shape, f32), np.empty(shape, f32)
        cell, hidden = np.empty(shape, f32), np.empty(shape, f32)
        for row in range(len(inputs)):
            _copy(hidden[row - 1] if continues[row] else memory[row][first:], old_hidden[row])
            _copy(cell[row - 1] if continues[row] else memory[row][memory.shape[1] // 2 + first :], old_cell[row])
            np.dot(weight, old_hidden[row], recurrent)
            own = gates[row]
            for gate in range(len(own)):
                scale = scales[gate]
                own[gate] = scale * tanh(scale * (own[gate] + recurrent[gate] + bias[gate])) + (f32(1) - scale)
            i, f, g, o = _split(own)
            for unit in range(len(i)):
                cell[row, unit] = f[unit] * old_cell[row, unit] + i[unit] * g[unit]
            for unit in range(len(o)):
                hidden[row, unit] = o[unit] * tanh(cell[row, unit])
        for table in (gates, old_hidden, old_cell, cell, hidden):
            saved.append(table)
    return saved


@subroutine
def backward(
    parameters: Array, layers: Array, saved: list[Array], continues: Array, grad_hidden: Array, gradient: Array
) -> None:
    """Fills the LSTM's part of `gradient` by backpropagation through time, given the loss's gradient at the output."""
    units = layers[1, 1]
    later_hidden, later_cell, squashed = np.empty(units, f32), np.empty(units, f32), np.empty(units, f32)
    for index in range(len(layers) - 2, -1, -2):
        at, weight = index // 2 * SAVED, layer_of(parameters, layers, index + 1)[0]
        inputs, gates, old_hidden, old_cell, cell = (
            saved[at],
            saved[at + 1],
            saved[at + 2],
            saved[at + 3],
            saved[at + 4],
        )
        grad_gates = np.empty(gates.shape, f32)
        for row in range(len(gates) - 1, -1, -1):
            if row + 1 < len(gates) and continues[row + 1]:
                np.dot(grad_gates[row + 1], weight, later_hidden)
            else:
                for unit in range(len(later_cell)):
                    later_hidden[unit] = later_cell[unit] = 0
            (i, f, g, o), (grad_i, grad_f, grad_g, grad_o) = _split(gates[row]), _split(grad_gates[row])
            for unit in range(len(o)):
                squashed[unit] = tanh(cell[row, unit])
            for unit in range(len(o)):
                grad = (grad_hidden[row, unit] + later_hidden[unit]) * o[unit]
                grad_o[unit] = grad * squashed[unit] * (f32(1) - o[unit])
                later_cell[unit] += grad * (f32(1) - squashed[unit] * squashed[unit])
            for unit in range(len(i)):
                grad_i[unit] = later_cell[unit] * g[unit] * i[unit] * (f32(1) - i[unit])
                grad_g[unit] = later_cell[unit] * i[unit] * (f32(1) - g[unit] * g[unit])
            for unit in range(len(f)):
                later_cell[unit] *= f[unit]
                grad_f[unit] = later_cell[unit] * old_cell[row, unit] * (f32(1) - f[unit])
        linear_backward(gradient, layers, index, inputs, grad_gates)
        linear_backward(gradient, layers, index + 1, old_hidden, grad_gates)
        if index > 0:
            grad_hidden = linear_input_gradient(parameters, layers, index, grad_gates)


@subroutine
def store_memory(saved: list[Array], memory: Array) -> None:
    """Fills `memory` with each row's state after its step."""
    units = saved[-1].shape[1]
    for layer in range(len(saved) // SAVED):
        cell, hidden = saved[SAVED * layer + 4], saved[SAVED * layer + 5]
        for row in range(len(memory)):
            for unit in range(units):
                memory[row, layer * units + unit] = hidden[row, unit]
                memory[row, memory.shape[1] // 2 + layer * units + unit] = cell[row, unit]


@subroutine
def _split(gates: Array) -> tuple[Array, Array, Array, Array]:
    units = len(gates) // 4
    return gates[:units], gates[units : 2 * units], gates[2 * units : 3 * units], gates[3 * units :]


@subroutine
def _copy(source: Array, target: Array) -> None:
    for index in range(len(target)):
        target[index] = source[index]
