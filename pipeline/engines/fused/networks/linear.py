"""A linear layer's three matrix products. The kernels compute them, except in bfloat16 or on several threads.

A network's `layers` has a row for each layer: its offset in the flat parameters, its inputs, its outputs, whether it
has a normalisation, and the fewest rows of a batch whose products go to Python. The weights lie at the offset, and then
the biases.
"""

import sys

import numba
import numpy as np
import torch

from pipeline.engines import products
from pipeline.engines.fused.jit import Array, f32, subroutine
from pipeline.engines.fused.networks import threaded


@subroutine
def layer_of(flat: Array, layers: Array, index: int) -> tuple[Array, Array]:
    start, inputs, outputs = layers[index, 0], layers[index, 1], layers[index, 2]
    middle = start + inputs * outputs
    return flat[start:middle].reshape(outputs, inputs), flat[middle : middle + outputs]


@subroutine
def linear(parameters: Array, layers: Array, index: int, inputs: Array) -> Array:
    weight, bias = layer_of(parameters, layers, index)
    outputs = np.empty((len(inputs), len(weight)), f32)
    if len(inputs) >= layers[index, 4]:
        _in_python(inputs, False, weight, True, outputs)
    elif len(weight) % 16 == 0 and len(inputs) * len(weight) > 1200 and len(inputs) * weight.size <= 10**6:
        # OpenBLAS has a quicker way for small products, which it takes with a transposed operand only for the smallest.
        np.dot(inputs, _transposed(weight), outputs)
    else:
        np.dot(inputs, weight.T, outputs)
    for row in range(len(outputs)):
        for unit in range(len(bias)):
            outputs[row, unit] += bias[unit]
    return outputs


@subroutine
def linear_backward(gradient: Array, layers: Array, index: int, inputs: Array, grad_output: Array) -> None:
    """Fills the layer's part of `gradient`."""
    weight_gradient, bias_gradient = layer_of(gradient, layers, index)
    if len(inputs) >= layers[index, 4]:
        _in_python(grad_output, True, inputs, False, weight_gradient)
    else:
        np.dot(grad_output.T, inputs, weight_gradient)
    for unit in range(len(bias_gradient)):
        bias_gradient[unit] = 0
    for row in range(len(grad_output)):
        for unit in range(len(bias_gradient)):
            bias_gradient[unit] += grad_output[row, unit]


@subroutine
def linear_input_gradient(parameters: Array, layers: Array, index: int, grad_output: Array) -> Array:
    weight = layer_of(parameters, layers, index)[0]
    grad_inputs = np.empty((len(grad_output), weight.shape[1]), f32)
    if len(grad_output) >= layers[index, 4]:
        _in_python(grad_output, False, weight, False, grad_inputs)
    else:
        np.dot(grad_output, weight, grad_inputs)
    return grad_inputs


@subroutine
def _transposed(table: Array) -> Array:
    copy = np.empty((table.shape[1], len(table)), f32)
    for column in range(len(copy)):
        for row in range(len(table)):
            copy[column, row] = table[row, column]
    return copy


def fewest_rows_for_python(inputs: int, outputs: int) -> int:
    if min(inputs, outputs) < products.NARROWEST:
        return sys.maxsize
    if products.settings.is_bfloat16:
        return products.NARROWEST
    fewest = max(products.NARROWEST, products.FEWEST_MULTIPLICATIONS // (inputs * outputs))
    return fewest if products.settings.threads > 1 else sys.maxsize


@subroutine
def _in_python(left: Array, transposes_left: bool, right: Array, transposes_right: bool, product: Array) -> None:
    with numba.objmode():
        _multiply(left, transposes_left, right, transposes_right, product)


def _multiply(left: Array, transposes_left: bool, right: Array, transposes_right: bool, product: Array) -> None:
    if products.settings.is_bfloat16:
        a, b = left.T if transposes_left else left, right.T if transposes_right else right
        product[...] = products.in_bfloat16(torch.mm, torch.from_numpy(a), torch.from_numpy(b)).numpy()
    else:
        threaded.multiply(left, transposes_left, right, transposes_right, product, products.settings.threads)
