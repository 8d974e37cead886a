"""The update of SAC (Haarnoja et al., 2018) as SB3 makes it, and those of TQC (Kuznetsov et al., 2020) and DroQ."""

import math
from typing import NamedTuple

import numpy as np

from pipeline.engines.fused.jit import Array, Handle, f32, kernel, subroutine
from pipeline.engines.fused.methods import calls
from pipeline.engines.fused.networks.optimiser import Optimiser, polyak_update, step
from pipeline.engines.fused.off_policy.actions import action_gradient, critic_inputs, store_actions
from pipeline.engines.fused.off_policy.critics import (
    Critics,
    fit,
    lowest,
    target_values,
    users_actor_loss,
    value_gradient,
)
from pipeline.engines.fused.off_policy.minibatch import Minibatch
from pipeline.engines.fused.off_policy.squashed_gaussian import Actor, draw, draw_backward, noise_for
from pipeline.engines.fused.preprocessing import features


class Networks(NamedTuple):
    categories: Array  # as `features` takes them
    actor: Actor
    actor_optimiser: Optimiser
    critics: Critics
    kept_targets: int  # of all the critics' outputs: SAC keeps the least
    maximizes_mean: bool  # whether the actor goes by the mean of those outputs, or by the least
    log_ent_coef: Array
    ent_coef_optimiser: Optimiser
    learns_ent_coef: bool
    exploration_noise: Array  # gSDE's, for each env


@kernel
def act(handle: Handle[tuple[Networks, Array, Array, np.random.Generator]]) -> bool:
    """Fills the actions by sampling the policy at the observations. Returns False if any is not finite."""
    networks, observations, actions, generator = handle.value
    inputs, actor = features(networks.categories, observations), networks.actor
    if len(actor.log_std) == 0:
        return store_actions(draw(actor, inputs, noise_for(actor, generator, actions)).actions, actions)
    is_finite = True
    for env in range(len(inputs)):
        drawn = draw(actor, inputs[env : env + 1], networks.exploration_noise[env])
        is_finite &= store_actions(drawn.actions, actions[env : env + 1])
    return is_finite


@kernel
def update(
    handle: Handle[tuple[Networks, Minibatch, np.random.Generator]],
    learning_rate: float,
    target_entropy: float,
    tau: float,
    updates_actor: bool,
) -> tuple[float, float, float, float]:
    """Takes a gradient step. Returns ent_coef, critic_loss, actor_loss and ent_coef_loss, with NaN if skipped."""
    networks, batch, generator = handle.value
    actor, critics, use_sde = networks.actor, networks.critics, len(networks.actor.log_std) > 0
    observations = features(networks.categories, batch.observations)
    next_observations = features(networks.categories, batch.next_observations)
    ent_coef, noise = math.exp(networks.log_ent_coef[0]), noise_for(actor, generator, batch.actions)
    next_noise = noise_for(actor, generator, batch.actions) if updates_actor and not use_sde else noise

    following = draw(actor, next_observations, next_noise)
    next_q = target_values(critics, critic_inputs(next_observations, following.actions))
    targets = lowest(next_q, networks.kept_targets)
    to_soft_targets(targets, following.log_probs, ent_coef, batch)
    if critics.hooks:
        calls.call(calls.TARGET, (targets, next_q, following.actions, following.log_probs))
    weight = 1 / len(critics.online.layers) if critics.has_quantiles else 0.5
    critic_loss = fit(critics, critic_inputs(observations, batch.actions), targets, weight, learning_rate)

    losses = math.nan, math.nan
    if updates_actor:
        losses = update_actor(networks, actor, observations, noise, learning_rate, target_entropy)
    if tau:
        polyak_update(critics.online.parameters, critics.target.parameters, tau)
    return ent_coef, critic_loss, losses[0], losses[1]


@subroutine
def to_soft_targets(next_values: Array, next_log_probs: Array, ent_coef: float, batch: Minibatch) -> None:
    """Replaces `next_values` with the targets y = r + discount * (Q(s', a') - ent_coef * log pi(a'|s'))."""
    for row in range(len(next_values)):
        for column in range(next_values.shape[1]):
            soft_value = next_values[row, column] - ent_coef * next_log_probs[row]
            next_values[row, column] = batch.rewards[row] + batch.discounts[row] * soft_value


@subroutine
def update_actor(
    networks: Networks, actor: Actor, observations: Array, noise: Array, learning_rate: float, target_entropy: float
) -> tuple[float, float]:
    """Takes one gradient step on each of these losses, and returns them.

    actor_loss = mean(ent_coef * log pi(a|s) - Q(s, a))
    ent_coef_loss = -log(ent_coef) * (mean(log pi(a|s)) + target_entropy)
    """
    drawn, critics, log_ent_coef = draw(actor, observations, noise), networks.critics, networks.log_ent_coef[0]
    inputs, ent_coef = critic_inputs(observations, drawn.actions), math.exp(log_ent_coef)
    (size, width), log_prob, grad_log_probs = drawn.actions.shape, 0.0, np.empty(len(observations))
    for row in range(size):
        log_prob, grad_log_probs[row] = log_prob + drawn.log_probs[row] / size, ent_coef / size
    if critics.hooks & calls.ACTOR_LOSS:
        loss, grad_actions, grad_log_probs = users_actor_loss(critics, inputs, drawn.actions, drawn.log_probs)
    else:
        value, grad_inputs = value_gradient(critics, inputs, len(critics.online.layers), networks.maximizes_mean)
        loss, grad_actions = ent_coef * log_prob - value, action_gradient(grad_inputs, width)
    gradient = draw_backward(actor, drawn, grad_actions, grad_log_probs)
    calls.add_parameter_gradient(critics.hooks & calls.ACTOR_LOSS, actor.mlp.parameters, gradient)
    step(networks.actor_optimiser, actor.mlp.parameters, gradient, learning_rate)
    if networks.learns_ent_coef:
        grad_log_ent_coef = np.full(1, -(log_prob + target_entropy), f32)
        step(networks.ent_coef_optimiser, networks.log_ent_coef, grad_log_ent_coef, learning_rate)
    return loss, -log_ent_coef * (log_prob + target_entropy)
