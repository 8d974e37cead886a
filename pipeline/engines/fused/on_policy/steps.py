"""The compiled side of a rollout: what happens between two env steps, and GAE."""

import math
from typing import NamedTuple

import numpy as np

from pipeline.engines.fused.jit import Array, Handle, f32, kernel, singledispatch
from pipeline.engines.fused.networks.mlp import MLP
from pipeline.engines.fused.on_policy import distributions
from pipeline.engines.fused.on_policy.distributions import Network, activations_of
from pipeline.engines.fused.preprocessing import Preprocessing, observe


class RolloutBuffer(NamedTuple):
    """A rollout, by step and env. `observations` has one step more, and `noise` one for each time that it is drawn."""

    observations: Array
    noise: Array
    actions: Array
    rewards: Array
    dones: Array
    steps_per_noise: int


@kernel
def advance(rollout: Handle[tuple[Handle[Network], Preprocessing, RolloutBuffer]], step: int) -> bool:
    """Takes in the envs' results of the previous step, and acts. Returns False if any value is not finite."""
    network, envs, buffer = rollout.value
    is_finite = step == 0 or observe(envs)
    for env in range(len(envs.observations)):
        for column in range(envs.observations.shape[1]):
            buffer.observations[step, env, column] = envs.observations[env, column]
        if step > 0:
            buffer.rewards[step - 1, env], buffer.dones[step - 1, env] = envs.rewards[env], envs.dones[env]
    rows = completed_rows(network.value.actor, network, envs, buffer, step)
    if step < len(buffer.actions):
        is_finite &= act(network, rows, buffer.noise[step // buffer.steps_per_noise], buffer.actions[step])
    return is_finite


@singledispatch
def completed_rows(actor: MLP, handle: Handle[Network], envs: Preprocessing, buffer: RolloutBuffer, step: int) -> Array:
    """Returns the step's observations, with anything else that this kind of actor needs in its rows."""
    return envs.observations


@kernel
def act(handle: Handle[Network], observations: Array, noise: Array, actions: Array) -> bool:
    network = handle.value
    activations = activations_of(network.actor, network.categories, observations)
    outputs = distributions.outputs_of(network, activations, observations)
    distributions.sample(network, outputs, activations[-2], noise, actions)
    checksum = 0.0
    for action in actions.reshape(actions.size):
        checksum += action
    return math.isfinite(checksum)


@kernel
def values_of(handle: Handle[Network], observations: Array) -> Array:
    network = handle.value
    return activations_of(network.critic, network.categories, observations)[-1].reshape(len(observations))


@kernel
def log_probs_of(handle: Handle[Network], observations: Array, actions: Array) -> Array:
    network = handle.value
    activations = activations_of(network.actor, network.categories, observations)
    outputs = distributions.outputs_of(network, activations, observations)
    return distributions.evaluate(network, outputs, distributions.log_stds_of(network, activations[-2]), actions)[0]


@kernel
def compute_gae(rewards: Array, values: Array, dones: Array, gamma: float, gae_lambda: float) -> Array:
    """Returns generalised advantage estimates (Schulman et al., 2016). `values` has one step more than the rest."""
    advantages = np.empty(rewards.shape, f32)
    for env in range(rewards.shape[1]):
        advantage = 0.0
        for step in range(len(rewards) - 1, -1, -1):
            discount = 0.0 if dones[step, env] else gamma
            td_error = rewards[step, env] + discount * values[step + 1, env] - values[step, env]
            advantage = td_error + discount * gae_lambda * advantage
            advantages[step, env] = advantage
    return advantages
