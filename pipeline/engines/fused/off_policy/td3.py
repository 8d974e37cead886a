"""The update of TD3 (Fujimoto et al., 2018), as SB3 makes it. DDPG has one critic, no delay and no target noise."""

import math
from typing import NamedTuple

import numpy as np

from pipeline.engines.fused.jit import Array, Handle, f32, kernel, subroutine
from pipeline.engines.fused.methods import calls
from pipeline.engines.fused.networks.mlp import MLP, activate, activation_backward, backward, forward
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
from pipeline.engines.fused.preprocessing import features


class Networks(NamedTuple):
    categories: Array  # as `features` takes them
    actor: MLP
    actor_target: MLP
    actor_optimiser: Optimiser
    critics: Critics


@subroutine
def _policy(actor: MLP, inputs: Array) -> list[Array]:
    activations = forward(actor, inputs)
    activate(activations[-1], False)  # tanh
    return activations


@kernel
def act(handle: Handle[tuple[Networks, Array, Array, np.random.Generator]]) -> bool:
    """Fills the actions with the actor's output for the observations. Returns False if any is not finite."""
    networks, observations, actions, _ = handle.value
    return store_actions(_policy(networks.actor, features(networks.categories, observations))[-1], actions)


@kernel
def update(
    handle: Handle[tuple[Networks, Minibatch, np.random.Generator]],
    learning_rate: float,
    target_policy_noise: float,
    target_noise_clip: float,
    tau: float,
    updates_actor: bool,
) -> tuple[float, float]:
    """Takes one gradient step. Returns the actor's loss, or NaN if it was not updated, and the critics' loss."""
    networks, batch, generator = handle.value
    actor, critics, (size, width) = networks.actor, networks.critics, batch.actions.shape
    observations = features(networks.categories, batch.observations)
    next_observations = features(networks.categories, batch.next_observations)

    # y = r + discount * min Q_target(s', clip(pi_target(s') + clip(noise)))
    next_actions = _policy(networks.actor_target, next_observations)[-1]
    for row in range(size):
        for part in range(width):
            noise = min(max(target_policy_noise * generator.standard_normal(), -target_noise_clip), target_noise_clip)
            next_actions[row, part] = min(max(next_actions[row, part] + noise, -1.0), 1.0)
    next_q, no_log_probs = target_values(critics, critic_inputs(next_observations, next_actions)), np.empty(0, f32)
    targets = lowest(next_q, 1)
    for row in range(size):
        targets[row, 0] = batch.rewards[row] + batch.discounts[row] * targets[row, 0]
    if critics.hooks:
        calls.call(calls.TARGET, (targets, next_q, next_actions, no_log_probs))
    critic_loss = fit(critics, critic_inputs(observations, batch.actions), targets, 1.0, learning_rate)
    if not updates_actor:
        return math.nan, critic_loss

    # actor_loss = -mean(Q_1(s, pi(s)))
    activations, gradient = _policy(actor, observations), np.empty(len(actor.parameters), f32)
    inputs = critic_inputs(observations, activations[-1])
    if critics.hooks & calls.ACTOR_LOSS:
        actor_loss, grad_output, _ = users_actor_loss(critics, inputs, activations[-1], no_log_probs)
    else:
        value, grad_inputs = value_gradient(critics, inputs, 1, False)
        actor_loss, grad_output = -value, action_gradient(grad_inputs, width)
    activation_backward(grad_output, activations[-1], False)
    backward(actor, activations, grad_output, gradient, None)
    calls.add_parameter_gradient(critics.hooks & calls.ACTOR_LOSS, actor.parameters, gradient)
    step(networks.actor_optimiser, actor.parameters, gradient, learning_rate)

    polyak_update(critics.online.parameters, critics.target.parameters, tau)
    polyak_update(actor.parameters, networks.actor_target.parameters, tau)
    return actor_loss, critic_loss
