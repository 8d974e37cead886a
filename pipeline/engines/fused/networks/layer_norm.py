"""Layer normalisation (Ba et al., 2016). A row's mean is a product with a vector, since a sum would not vectorise."""

import numpy as np

from pipeline.engines.fused.jit import Array, f32, subroutine

EPSILON = 1e-5


@subroutine
def norm_of(flat: Array, layers: Array, index: int) -> Array:
    """Returns a row of weights and a row of biases: those of a layer's normalisation."""
    width = layers[index, 2]
    start = layers[index, 0] + (layers[index, 1] + 1) * width
    return flat[start : start + 2 * width].reshape(2, width)


@subroutine
def normalize(values: Array, norm: Array) -> tuple[Array, Array]:
    """Standardises each row in place. Returns a column of the factors that scaled the rows, and the outputs."""
    outputs, averaging = np.empty(values.shape, f32), np.full(values.shape[1], 1 / values.shape[1], f32)
    means = np.dot(values, averaging)
    for row in range(len(values)):
        mean = means[row]
        for unit in range(values.shape[1]):
            outputs[row, unit] = (values[row, unit] - mean) * (values[row, unit] - mean)
    variances, scales = np.dot(outputs, averaging), np.empty((len(values), 1), f32)
    for row in range(len(values)):
        mean, scale = means[row], f32(1) / np.sqrt(variances[row] + f32(EPSILON))
        scales[row, 0] = scale
        for unit in range(values.shape[1]):
            values[row, unit] = standardized = (values[row, unit] - mean) * scale
            outputs[row, unit] = standardized * norm[0, unit] + norm[1, unit]
    return scales, outputs


@subroutine
def norm_gradient(grads: Array, standardized: Array, gradient: Array) -> None:
    """Fills `gradient` with the loss's gradient at the normalisation's weights and biases."""
    for unit in range(grads.shape[1]):
        gradient[0, unit] = gradient[1, unit] = 0
    for row in range(len(grads)):
        for unit in range(grads.shape[1]):
            gradient[0, unit] += grads[row, unit] * standardized[row, unit]
            gradient[1, unit] += grads[row, unit]


@subroutine
def normalize_backward(grads: Array, standardized: Array, scales: Array, norm: Array) -> None:
    """Turns the loss's gradient at the normalisation's outputs into that at its inputs, in place."""
    products, averaging = np.empty(grads.shape, f32), np.full(grads.shape[1], 1 / grads.shape[1], f32)
    for row in range(len(grads)):
        for unit in range(grads.shape[1]):
            grads[row, unit] = grad = grads[row, unit] * norm[0, unit]
            products[row, unit] = grad * standardized[row, unit]
    means, projections = np.dot(grads, averaging), np.dot(products, averaging)
    for row in range(len(grads)):
        mean, projection, scale = means[row], projections[row], scales[row, 0]
        for unit in range(grads.shape[1]):
            grads[row, unit] = scale * (grads[row, unit] - mean - standardized[row, unit] * projection)
