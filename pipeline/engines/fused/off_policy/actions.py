"""Moves continuous actions between the actor, the critics and the envs."""

import math

import numpy as np

from pipeline.engines.fused.jit import Array, Handle, f32, kernel, subroutine


@subroutine
def critic_inputs(observations: Array, actions: Array) -> Array:
    inputs, first = np.empty((len(actions), observations.shape[1] + actions.shape[1]), f32), observations.shape[1]
    for row in range(len(actions)):
        for column in range(first):
            inputs[row, column] = observations[row, column]
        for part in range(actions.shape[1]):
            inputs[row, first + part] = actions[row, part]
    return inputs


@subroutine
def action_gradient(grad_inputs: Array, width: int) -> Array:
    """Returns the gradient of minus the value at the actions, given the value's gradient at the critics' inputs."""
    gradient, first = np.empty((len(grad_inputs), width), f32), grad_inputs.shape[1] - width
    for row in range(len(gradient)):
        for part in range(width):
            gradient[row, part] = -grad_inputs[row, first + part]
    return gradient


@subroutine
def store_actions(actions: Array, into: Array) -> bool:
    """Copies the actions into `into`. Returns False if any is not finite."""
    checksum = 0.0
    for row in range(len(actions)):
        for part in range(actions.shape[1]):
            into[row, part] = actions[row, part]
            checksum += actions[row, part]
    return math.isfinite(checksum)


@kernel
def unscale(handle: Handle[tuple[Array, Array, Array, Array, Array]]) -> None:
    """Adds noise to actions from -1 to 1, and fills the last array with what they stand for between the bounds."""
    actions, noise, low, high, unscaled = handle.value
    for env in range(len(actions)):
        for part in range(len(low)):
            actions[env, part] = min(max(actions[env, part] + noise[env, part], f32(-1)), f32(1))
            unscaled[env, part] = min(low[part] + 0.5 * (actions[env, part] + 1) * (high[part] - low[part]), high[part])
