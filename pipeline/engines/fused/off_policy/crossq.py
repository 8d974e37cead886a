"""The update of CrossQ (Bhatt et al., 2024) as sb3-contrib makes it: SAC's, with batch norm and no targets."""

import math

import numpy as np

from pipeline.engines.fused.jit import Array, Handle, f32, kernel, subroutine
from pipeline.engines.fused.networks.mlp import backward, forward, member
from pipeline.engines.fused.networks.optimiser import step
from pipeline.engines.fused.networks.renorm_mlp import RenormMLP, in_training
from pipeline.engines.fused.off_policy import sac
from pipeline.engines.fused.off_policy.actions import critic_inputs
from pipeline.engines.fused.off_policy.losses import squared_error
from pipeline.engines.fused.off_policy.minibatch import Minibatch
from pipeline.engines.fused.off_policy.squashed_gaussian import Actor, draw, noise_for
from pipeline.engines.fused.preprocessing import features


@kernel
def update(
    handle: Handle[tuple[sac.Networks, Minibatch, np.random.Generator]],
    learning_rate: float,
    target_entropy: float,
    updates_actor: bool,
) -> tuple[float, float, float, float]:
    """Takes one gradient step, and returns the same four values as `sac.update`."""
    networks, batch, generator = handle.value
    actor, critics, size = networks.actor, networks.critics, len(batch.actions)
    observations = features(networks.categories, batch.observations)
    next_observations = features(networks.categories, batch.next_observations)
    ent_coef, noise = math.exp(networks.log_ent_coef[0]), noise_for(actor, generator, batch.actions)

    # Both steps are in one batch, so that they are normalised alike.
    following = draw(actor, next_observations, noise)
    inputs = _stacked(critic_inputs(observations, batch.actions), critic_inputs(next_observations, following.actions))
    ensemble: RenormMLP = in_training(critics.online)
    members = [member(ensemble, index) for index in range(len(ensemble.layers))]
    activations = [forward(network, inputs) for network in members]

    targets = np.full((size, 1), np.inf, f32)
    for own in activations:
        for row in range(size):
            targets[row, 0] = min(targets[row, 0], own[-1][size + row, 0])
    sac.to_soft_targets(targets, following.log_probs, ent_coef, batch)
    critic_loss, gradient = 0.0, np.empty(len(ensemble.parameters), f32)
    for index in range(len(members)):
        loss, grad_values = squared_error(activations[index][-1][:size], targets, 0.5 / size)
        backward(members[index], activations[index], _stacked(grad_values, np.zeros((size, 1), f32)), gradient, None)
        critic_loss += loss
    step(critics.optimiser, ensemble.parameters, gradient, learning_rate)
    if not updates_actor:
        return ent_coef, critic_loss, math.nan, math.nan

    noise = noise if len(actor.log_std) else noise_for(actor, generator, batch.actions)
    learning = Actor(in_training(actor.mlp), actor.log_std, actor.clip_mean)
    losses = sac.update_actor(networks, learning, observations, noise, learning_rate, target_entropy)
    return ent_coef, critic_loss, losses[0], losses[1]


@subroutine
def _stacked(upper: Array, lower: Array) -> Array:
    table = np.empty((2 * len(upper), upper.shape[1]), f32)
    for row in range(len(upper)):
        for column in range(upper.shape[1]):
            table[row, column], table[len(upper) + row, column] = upper[row, column], lower[row, column]
    return table
