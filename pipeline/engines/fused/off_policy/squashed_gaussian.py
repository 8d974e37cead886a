"""SAC's actor: the tanh of a Gaussian, whose noise is either drawn for each action or is gSDE's."""

import math
from typing import Any, NamedTuple

import numpy as np

from pipeline.engines.fused.jit import Array, f32, subroutine
from pipeline.engines.fused.networks.mlp import backward, forward

_LOG_STD_MIN, _LOG_STD_MAX = -20.0, 2.0
_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_EPSILON = 1e-6
_LARGEST_ATANH = math.atanh(1 - float(np.finfo(f32).eps))  # with gSDE, SB3 recovers the Gaussian from the action


class Actor(NamedTuple):
    """An actor whose `mlp` gives the means, then the log_stds. With gSDE (Raffin et al., 2021) it gives only means."""

    mlp: Any
    log_std: Array  # gSDE's, by hidden unit and action. They come first in the parameters. Otherwise it has no rows.
    clip_mean: float


class Draw(NamedTuple):
    """Actions and their log-probabilities, with what `draw_backward` needs."""

    actions: Array
    log_probs: Array
    activations: list[Array]
    noise: Array
    deviations: Array  # of the Gaussian from its mean
    variances: Array


@subroutine
def noise_for(actor: Actor, generator: np.random.Generator, actions: Array) -> Array:
    """Draws the noise for a batch shaped like `actions`: a row for each action or, with gSDE, each hidden unit."""
    noise = np.empty((len(actor.log_std) or len(actions), actions.shape[1]), f32)
    for row in range(len(noise)):
        for part in range(noise.shape[1]):
            noise[row, part] = generator.standard_normal()
    return noise


@subroutine
def draw(actor: Actor, inputs: Array, noise: Array) -> Draw:
    activations, use_sde, width = forward(actor.mlp, inputs), len(actor.log_std) > 0, noise.shape[1]
    outputs, actions, log_probs = activations[-1], np.empty((len(inputs), width), f32), np.zeros(len(inputs), f32)
    if use_sde:
        matrix, squared_stds = _exploration(actor, noise)
        deviations, variances = np.dot(activations[-2], matrix), np.dot(_squared(activations[-2]), squared_stds)
    else:
        deviations, variances = np.empty(actions.shape, f32), np.empty(actions.shape, f32)
    for row in range(len(inputs)):
        for part in range(width):
            if use_sde:
                mean = min(max(outputs[row, part], -actor.clip_mean), actor.clip_mean)
                gaussian = min(max(mean + deviations[row, part], -_LARGEST_ATANH), _LARGEST_ATANH)
                deviations[row, part] = gaussian - mean
                variances[row, part] += _EPSILON
                log_prob = -0.5 * ((gaussian - mean) ** 2 / variances[row, part] + math.log(variances[row, part]))
            else:
                log_std = min(max(outputs[row, width + part], _LOG_STD_MIN), _LOG_STD_MAX)
                deviations[row, part] = math.exp(f32(log_std)) * noise[row, part]
                gaussian, log_prob = outputs[row, part] + deviations[row, part], -0.5 * noise[row, part] ** 2 - log_std
            action = math.tanh(gaussian)
            actions[row, part] = action
            log_probs[row] += log_prob - _LOG_SQRT_2PI - math.log(f32(1 - action * action + _EPSILON))
    return Draw(actions, log_probs, activations, noise, deviations, variances)


@subroutine
def draw_backward(actor: Actor, drawn: Draw, grad_actions: Array, grad_log_probs: Array) -> Array:
    """Returns the loss's gradient at the actor's parameters, by reparameterisation."""
    outputs, latent, width = drawn.activations[-1], drawn.activations[-2], drawn.actions.shape[1]
    use_sde, gradient = len(actor.log_std) > 0, np.empty(len(actor.mlp.parameters), f32)
    grad_output = np.empty(outputs.shape, f32)
    grad_deviations, grad_variances = np.empty(drawn.actions.shape, f32), np.empty(drawn.actions.shape, f32)
    for row in range(len(outputs)):
        grad_log_prob = grad_log_probs[row]
        for part in range(width):
            action, deviation = drawn.actions[row, part], drawn.deviations[row, part]
            tanh_derivative = 1.0 - action * action
            grad_gaussian = tanh_derivative * (
                grad_actions[row, part] + grad_log_prob * 2 * action / (tanh_derivative + _EPSILON)
            )
            if use_sde:
                mean, score = outputs[row, part], grad_log_prob * deviation / drawn.variances[row, part]
                gaussian = min(max(mean, -actor.clip_mean), actor.clip_mean) + deviation
                is_saturated = abs(gaussian) > _LARGEST_ATANH - 1e-4
                grad_deviations[row, part] = 0.0 if is_saturated else grad_gaussian - score
                grad_variances[row, part] = 0.5 * (score * deviation - grad_log_prob) / drawn.variances[row, part]
                grad_output[row, part] = grad_deviations[row, part] + score if abs(mean) < actor.clip_mean else 0.0
            else:
                is_clipped = not _LOG_STD_MIN <= outputs[row, width + part] <= _LOG_STD_MAX
                grad_output[row, part] = grad_gaussian
                grad_output[row, width + part] = 0.0 if is_clipped else grad_gaussian * deviation - grad_log_prob
    if not use_sde:
        backward(actor.mlp, drawn.activations, grad_output, gradient, None)
        return gradient
    matrix, squared_stds = _exploration(actor, drawn.noise)
    grad_matrix, grad_squared_stds = np.dot(latent.T, grad_deviations), np.dot(_squared(latent).T, grad_variances)
    grad_latent, grad_squared_latent = np.dot(grad_deviations, matrix.T), np.dot(grad_variances, squared_stds.T)
    for unit in range(latent.shape[1]):
        for part in range(width):
            from_variance = 2 * grad_squared_stds[unit, part] * squared_stds[unit, part]
            gradient[unit * width + part] = grad_matrix[unit, part] * matrix[unit, part] + from_variance
    for row in range(len(latent)):
        for unit in range(latent.shape[1]):
            grad_latent[row, unit] += f32(2) * grad_squared_latent[row, unit] * latent[row, unit]
    backward(actor.mlp, drawn.activations, grad_output, gradient, grad_latent)
    return gradient


@subroutine
def _exploration(actor: Actor, noise: Array) -> tuple[Array, Array]:
    """Returns gSDE's exploration matrix, and the variance of each of its entries."""
    matrix, stds = np.empty(noise.shape, f32), np.empty(noise.shape, f32)
    for unit in range(len(noise)):
        for part in range(noise.shape[1]):
            stds[unit, part] = math.exp(actor.log_std[unit, part])
            matrix[unit, part] = stds[unit, part] * noise[unit, part]
    return matrix, _squared(stds)


@subroutine
def _squared(table: Array) -> Array:
    squares = np.empty(table.shape, f32)
    for row in range(len(table)):
        for column in range(table.shape[1]):
            squares[row, column] = table[row, column] * table[row, column]
    return squares
