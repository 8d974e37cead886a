"""The critics' losses. Each function returns the batch's sum times `weight`, and its gradient at `values`."""

import numpy as np

from pipeline.engines.fused.jit import Array, f32, subroutine


@subroutine
def squared_error(values: Array, targets: Array, weight: float) -> tuple[float, Array]:
    loss, gradient = 0.0, np.empty(values.shape, f32)
    for row in range(len(values)):
        error = values[row, 0] - targets[row, 0]
        loss, gradient[row, 0] = loss + error * error, 2 * weight * error
    return weight * loss, gradient


@subroutine
def quantile_huber(values: Array, targets: Array, weight: float) -> tuple[float, Array]:
    """Sums the loss over all pairs of quantile and target (Dabney et al., 2018). A lone median gives half Huber's."""
    count = values.shape[1]
    fractions, losses, gradient = np.empty(count, f32), np.empty(count, f32), np.empty(values.shape, f32)
    for quantile in range(count):
        fractions[quantile] = (quantile + 0.5) / count
    loss = 0.0
    for row in range(len(values)):
        for quantile in range(count):
            losses[quantile] = gradient[row, quantile] = 0
        for target in targets[row]:
            for quantile in range(count):
                error = target - values[row, quantile]
                clipped = min(max(error, f32(-1)), f32(1))
                asymmetry = f32(1) - fractions[quantile] if error < 0 else fractions[quantile]
                losses[quantile] += asymmetry * clipped * (error - f32(0.5) * clipped)
                gradient[row, quantile] -= asymmetry * clipped
        for quantile in range(count):
            loss += losses[quantile]
            gradient[row, quantile] *= f32(weight)
    return weight * loss, gradient
