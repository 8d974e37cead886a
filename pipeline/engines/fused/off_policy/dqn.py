"""The update of DQN (Mnih et al., 2015) and of QR-DQN (Dabney et al., 2018), as SB3 makes it.

The network gives each action's value for the first quantile, then for the second, and so on. DQN has just one.
"""

from typing import NamedTuple

import numpy as np

from pipeline.engines.fused.jit import Array, Handle, f32, kernel, subroutine
from pipeline.engines.fused.networks.mlp import MLP, backward, forward
from pipeline.engines.fused.networks.optimiser import Optimiser, clip_grad_norm, step
from pipeline.engines.fused.off_policy.losses import quantile_huber
from pipeline.engines.fused.off_policy.minibatch import Minibatch
from pipeline.engines.fused.preprocessing import features


class Networks(NamedTuple):
    categories: Array  # as `features` takes them
    online: MLP
    target: MLP
    optimiser: Optimiser
    n_actions: int
    loss_scale: float


@subroutine
def _greedy(outputs: Array, row: int, n_actions: int) -> int:
    best, best_value = 0, -np.inf
    for action in range(n_actions):
        value = 0.0
        for column in range(action, outputs.shape[1], n_actions):
            value += outputs[row, column]
        if value > best_value:
            best, best_value = action, value
    return best


@kernel
def act(handle: Handle[tuple[Networks, Array, Array, np.random.Generator]], exploration_rate: float) -> None:
    """Fills the actions, epsilon-greedily. As in SB3, all envs explore at the same steps."""
    networks, observations, actions, generator = handle.value
    if generator.random() < exploration_rate:
        for env in range(len(actions)):
            actions[env, 0] = int(generator.random() * networks.n_actions)
    else:
        outputs = forward(networks.online, features(networks.categories, observations))[-1]
        for env in range(len(actions)):
            actions[env, 0] = _greedy(outputs, env, networks.n_actions)


@kernel
def update(
    handle: Handle[tuple[Networks, Minibatch, np.random.Generator]], learning_rate: float, max_grad_norm: float
) -> float:
    """Takes one gradient step towards y = r + discount * max Q_target(s', a'), and returns the loss."""
    networks, batch, _ = handle.value
    next_outputs = forward(networks.target, features(networks.categories, batch.next_observations))[-1]
    activations = forward(networks.online, features(networks.categories, batch.observations))
    outputs, n_actions = activations[-1], networks.n_actions
    size, n_quantiles = len(outputs), outputs.shape[1] // n_actions
    values, targets = np.empty((size, n_quantiles), f32), np.empty((size, n_quantiles), f32)
    for row in range(size):
        taken, greedy = int(batch.actions[row, 0]), _greedy(next_outputs, row, n_actions)
        for quantile in range(n_quantiles):
            values[row, quantile] = outputs[row, quantile * n_actions + taken]
            next_value = next_outputs[row, quantile * n_actions + greedy]
            targets[row, quantile] = batch.rewards[row] + batch.discounts[row] * next_value

    loss, grad_values = quantile_huber(values, targets, networks.loss_scale / targets.size)
    grad_output, gradient = np.zeros(outputs.shape, f32), np.empty(len(networks.online.parameters), f32)
    for row in range(size):
        for quantile in range(n_quantiles):
            grad_output[row, quantile * n_actions + int(batch.actions[row, 0])] = grad_values[row, quantile]
    backward(networks.online, activations, grad_output, gradient, None)
    clip_grad_norm(gradient, max_grad_norm)
    step(networks.optimiser, networks.online.parameters, gradient, learning_rate)
    return loss
