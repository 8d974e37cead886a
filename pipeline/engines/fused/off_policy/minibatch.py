"""Draws what an update learns from, as SB3's `ReplayBuffer` and `NStepReplayBuffer` do."""

from typing import NamedTuple

import numpy as np

from pipeline.engines.fused.jit import Array, Handle, kernel, subroutine
from pipeline.engines.fused.preprocessing import COUNT, Preprocessing, normalized, normalized_reward, observe


class Transitions(NamedTuple):
    """The arrays of a replay buffer, by position and env. Observations and rewards are not normalised."""

    observations: Array
    next_observations: Array
    actions: Array
    rewards: Array
    dones: Array
    timeouts: Array
    origin: Array
    next_masks: Array


class Minibatch(NamedTuple):
    """A minibatch. The target is `rewards + discounts * next_values`, so a terminal state has a discount of zero."""

    observations: Array
    actions: Array
    next_observations: Array
    rewards: Array
    discounts: Array
    next_masks: Array  # with no columns unless the model uses masks
    indices: Array  # of the transitions, as position * n_envs + env. This and the rest are for prioritised replay.
    weights: Array
    errors: Array


@kernel
def observe_step(envs: Handle[Preprocessing]) -> bool:
    return observe(envs.value)


@kernel
def sample(
    handle: Handle[tuple[Transitions, Preprocessing, Minibatch, np.random.Generator]],
    filled: int,
    newest: int,
    n_steps: int,
    gamma: float,
    has_indices: bool,
) -> None:
    """Fills the minibatch with n-step returns, which stop early at an episode's end or at the `newest` position.

    The transitions are drawn uniformly, unless the minibatch `has_indices` already.
    """
    buffer, envs, batch, generator = handle.value
    capacity, n_envs = buffer.rewards.shape
    for row in range(len(batch.rewards)):
        position, env = divmod(batch.indices[row] if has_indices else int(generator.random() * filled * n_envs), n_envs)
        while np.isnan(buffer.actions[position, env, 0]):
            position, env = divmod(int(generator.random() * filled * n_envs), n_envs)
        for column in range(batch.actions.shape[1]):
            batch.actions[row, column] = buffer.actions[position, env, column]
        for column in range(batch.observations.shape[1]):
            batch.observations[row, column] = buffer.observations[position, env, column]
        total, discount = 0.0, 1.0
        for step in range(n_steps):
            total += discount * normalized_reward(buffer.rewards[position, env], envs.return_moments)
            discount *= gamma
            if step == n_steps - 1 or buffer.dones[position, env] or position == newest:
                break
            position = (position + 1) % capacity
        is_terminal = buffer.dones[position, env] and not buffer.timeouts[position, env]
        batch.rewards[row], batch.discounts[row] = total, 0.0 if is_terminal else discount
        for column in range(batch.observations.shape[1]):
            batch.next_observations[row, column] = buffer.next_observations[position, env, column]
        for action in range(batch.next_masks.shape[1]):
            batch.next_masks[row, action] = buffer.next_masks[position, env, action]
    _normalize(batch.observations, buffer.origin, envs.observation_moments)
    _normalize(batch.next_observations, buffer.origin, envs.observation_moments)


@subroutine
def _normalize(observations: Array, origin: Array, moments: Array) -> None:
    for column in range(observations.shape[1]):
        for row in range(len(observations) if moments[COUNT, column] else 0):
            observations[row, column] = normalized(observations[row, column] + origin[column], moments, column)
