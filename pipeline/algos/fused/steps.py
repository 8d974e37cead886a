"""The compiled side of a rollout: what `VecNormalize` and the policy do between two env steps, and GAE."""

import math
from typing import NamedTuple

import numpy as np

from pipeline.algos.fused import distributions
from pipeline.algos.fused.jit import kernel
from pipeline.algos.fused.network import Array, Network, f32, features, forward

MEAN, VARIANCE, COUNT, CLIP = range(4)  # the rows of a table of running moments, with a column for each value
EPSILON = 1e-8


class RolloutBuffer(NamedTuple):
    """A rollout, by step and env. `observations` has one step more. An empty table of moments scales nothing."""

    observations: Array
    noise: Array
    actions: Array
    rewards: Array
    dones: Array
    latest: Array  # by env: the raw observation, then the raw reward, then the discounted return so far
    observation_moments: Array
    return_moments: Array
    gamma: float  # of that return


@kernel
def advance(network: Network, buffer: RolloutBuffer, step: int) -> bool:
    """Takes in what the envs answered to the step before, and acts. False if any value is not finite."""
    checksum = _record_step(buffer, step) if step > 0 else 0.0
    if step < len(buffer.actions):
        outputs = forward(network, network.actor, features(network, buffer.observations[step]))[-1]
        distributions.sample(network, outputs, buffer.noise[step], buffer.actions[step])
        for action in buffer.actions[step].flat:
            checksum += action
    return math.isfinite(checksum)


@kernel
def _record_step(buffer: RolloutBuffer, step: int) -> float:
    latest, moments, returns = buffer.latest, buffer.observation_moments, buffer.return_moments
    width, checksum = latest.shape[1] - 2, 0.0
    for env in range(len(latest)):
        latest[env, width + 1] = latest[env, width + 1] * buffer.gamma + latest[env, width]
    _update_moments(moments, latest, 0)
    _update_moments(returns, latest, width + 1)
    for env in range(len(latest)):
        for column in range(width):
            value = latest[env, column]
            checksum += value
            normalized = _normalized(value - moments[MEAN, column], moments, column) if moments.size else value
            buffer.observations[step, env, column] = normalized
        reward = latest[env, width]
        checksum += reward
        buffer.rewards[step - 1, env] = _normalized(reward, returns, 0) if returns.size else reward
        if buffer.dones[step - 1, env]:
            latest[env, width + 1] = 0
    return checksum


@kernel
def _update_moments(moments: Array, table: Array, first: int) -> None:
    """Merges the moments of `table`'s columns, from `first` on, into the running ones (Chan et al., 1979)."""
    rows = len(table)
    for column in range(moments.shape[1]):
        mean = squares = 0.0
        for row in range(rows):
            mean += table[row, first + column]
        mean /= rows
        for row in range(rows):
            squares += (table[row, first + column] - mean) ** 2
        count, delta = moments[COUNT, column], mean - moments[MEAN, column]
        total = count + rows
        squares += moments[VARIANCE, column] * count + delta * delta * count * rows / total
        moments[MEAN, column] += delta * rows / total
        moments[VARIANCE, column], moments[COUNT, column] = squares / total, total


@kernel
def _normalized(value: float, moments: Array, column: int) -> float:
    clip = moments[CLIP, column]
    return min(max(value / math.sqrt(moments[VARIANCE, column] + EPSILON), -clip), clip)


@kernel
def actions_of(network: Network, observations: Array, noise: Array) -> Array:
    outputs = forward(network, network.actor, features(network, observations))[-1]
    actions = np.empty((len(outputs), len(network.choices) or outputs.shape[1]), f32)
    distributions.sample(network, outputs, noise, actions)
    return actions


@kernel
def values_of(network: Network, observations: Array) -> Array:
    return forward(network, network.critic, features(network, observations))[-1].reshape(len(observations))


@kernel
def log_probs_of(network: Network, observations: Array, actions: Array) -> Array:
    outputs = forward(network, network.actor, features(network, observations))[-1]
    return distributions.evaluate(network, outputs, actions)[0]


@kernel
def compute_gae(rewards: Array, values: Array, dones: Array, gamma: float, gae_lambda: float) -> Array:
    """Generalised advantage estimates (Schulman et al., 2016). `values` has one step more than the rest."""
    advantages = np.empty(rewards.shape, f32)
    for env in range(rewards.shape[1]):
        advantage = 0.0
        for step in range(len(rewards) - 1, -1, -1):
            discount = 0.0 if dones[step, env] else gamma
            td_error = rewards[step, env] + discount * values[step + 1, env] - values[step, env]
            advantage = td_error + discount * gae_lambda * advantage
            advantages[step, env] = advantage
    return advantages
