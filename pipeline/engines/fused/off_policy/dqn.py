"""The update of DQN (Mnih et al., 2015) and of QR-DQN (Dabney et al., 2018), as SB3 makes it, and their extensions.

The network gives each action's value for the first quantile, then for the second, and so on. DQN has just one.
A dueling network's last layer is laid out as `DuelingHead`. Masks with no columns allow every action.
"""

from typing import NamedTuple

import numpy as np

from pipeline.engines.fused.jit import Array, Handle, f32, kernel, subroutine
from pipeline.engines.fused.methods import calls
from pipeline.engines.fused.networks.mlp import MLP, backward, forward
from pipeline.engines.fused.networks.optimiser import Optimiser, clip_grad_norm, step
from pipeline.engines.fused.off_policy.losses import quantile_huber
from pipeline.engines.fused.off_policy.minibatch import Minibatch
from pipeline.engines.fused.preprocessing import features

ACTION, STEPS_LEFT = range(2)  # the columns of `Networks.repeats`
_ZETA_EXPONENT = 2.0  # of a repeat's duration, as in ez-greedy's paper (Dabney et al., 2020)


class Networks(NamedTuple):
    categories: Array  # as `features` takes them
    online: MLP
    target: MLP
    optimiser: Optimiser
    n_actions: int
    loss_scale: float
    double_q: bool
    is_dueling: bool
    ez_greedy: bool
    repeats: Array  # the random action that each env is repeating
    hooks: int


@subroutine
def _q_values(outputs: Array, n_actions: int, is_dueling: bool) -> Array:
    if not is_dueling:
        return outputs
    n_quantiles = outputs.shape[1] // (n_actions + 1)
    values = np.empty((len(outputs), n_quantiles * n_actions), f32)
    for row in range(len(outputs)):
        for quantile in range(n_quantiles):
            first, total = quantile * n_actions, f32(0)
            for column in range(first, first + n_actions):
                total += outputs[row, column]
            offset = outputs[row, n_quantiles * n_actions + quantile] - total / f32(n_actions)
            for column in range(first, first + n_actions):
                values[row, column] = outputs[row, column] + offset
    return values


@subroutine
def _greedy(values: Array, masks: Array, row: int, n_actions: int) -> int:
    """Returns the best legal action, or the first legal one if the values are NaN."""
    best, best_value = -1, -np.inf
    for action in range(n_actions):
        value = 0.0
        for column in range(action, values.shape[1], n_actions):
            value += values[row, column]
        if (best < 0 or value > best_value) and (masks.shape[1] == 0 or masks[row, action]):
            best, best_value = action, value
    return best


@subroutine
def _random(generator: np.random.Generator, masks: Array, row: int, n_actions: int) -> int:
    while True:
        action = int(generator.random() * n_actions)
        if masks.shape[1] == 0 or masks[row, action]:
            return action


@kernel
def act(handle: Handle[tuple[Networks, Array, Array, Array, np.random.Generator]], exploration_rate: float) -> bool:
    """Fills the actions. Returns False if an env's masks allow none.

    Under epsilon-greedy all envs explore at the same steps, as in SB3. Under ez-greedy each has its own repeats.
    """
    networks, observations, masks, actions, generator = handle.value
    repeats, n_actions, is_masked = networks.repeats, networks.n_actions, masks.shape[1] > 0
    all_explore, any_is_greedy = not networks.ez_greedy and generator.random() < exploration_rate, False
    for env in range(len(actions)):
        if is_masked and not masks[env].any():
            return False
        if is_masked and not masks[env, repeats[env, ACTION]]:
            repeats[env, STEPS_LEFT] = 0
        may_begin_repeat = networks.ez_greedy and repeats[env, STEPS_LEFT] == 0
        if all_explore or (may_begin_repeat and generator.random() < exploration_rate):
            repeats[env, ACTION] = _random(generator, masks, env, n_actions)
            repeats[env, STEPS_LEFT] = 1 if all_explore else generator.zipf(_ZETA_EXPONENT)
        any_is_greedy |= repeats[env, STEPS_LEFT] == 0
    values = observations
    if any_is_greedy:
        outputs = forward(networks.online, features(networks.categories, observations))[-1]
        values = _q_values(outputs, n_actions, networks.is_dueling)
    for env in range(len(actions)):
        if repeats[env, STEPS_LEFT]:
            actions[env, 0] = repeats[env, ACTION]
            repeats[env, STEPS_LEFT] -= 1
        else:
            actions[env, 0] = _greedy(values, masks, env, n_actions)
    return True


@kernel
def update(
    handle: Handle[tuple[Networks, Minibatch, np.random.Generator]], learning_rate: float, max_grad_norm: float
) -> float:
    """Takes one gradient step towards y = r + discount * Q_target(s', a'), and fills the minibatch's errors.

    The action a' is the target network's best or, with `double_q`, the online network's. The loss that is returned
    leaves out the minibatch's weights.
    """
    networks, batch, _ = handle.value
    n_actions, is_dueling = networks.n_actions, networks.is_dueling
    next_inputs = features(networks.categories, batch.next_observations)
    next_q = next_online_q = _q_values(forward(networks.target, next_inputs)[-1], n_actions, is_dueling)
    if networks.double_q or networks.hooks:
        next_online_q = _q_values(forward(networks.online, next_inputs)[-1], n_actions, is_dueling)
    choosing = next_online_q if networks.double_q else next_q
    activations = forward(networks.online, features(networks.categories, batch.observations))
    q = _q_values(activations[-1], n_actions, is_dueling)
    size, n_quantiles = len(q), q.shape[1] // n_actions
    values, targets = np.empty((size, n_quantiles), f32), np.empty((size, n_quantiles), f32)
    for row in range(size):
        taken, greedy = int(batch.actions[row, 0]), _greedy(choosing, batch.next_masks, row, n_actions)
        for quantile in range(n_quantiles):
            values[row, quantile] = q[row, quantile * n_actions + taken]
            next_value = next_q[row, quantile * n_actions + greedy]
            targets[row, quantile] = batch.rewards[row] + batch.discounts[row] * next_value
    if networks.hooks:
        calls.call(calls.TARGET, (targets, next_q, next_online_q))
    for row in range(size):
        error = 0.0
        for quantile in range(n_quantiles):
            error += targets[row, quantile] - values[row, quantile]
        batch.errors[row] = error / n_quantiles

    loss, grad_values = quantile_huber(values, targets, networks.loss_scale / targets.size)
    grad_output, gradient = np.zeros(activations[-1].shape, f32), np.empty(len(networks.online.parameters), f32)
    for row in range(size):
        for quantile in range(n_quantiles):
            first, grad = quantile * n_actions, batch.weights[row] * grad_values[row, quantile]
            grad_output[row, first + int(batch.actions[row, 0])] = grad
            if is_dueling:
                grad_output[row, n_quantiles * n_actions + quantile] = grad
                for column in range(first, first + n_actions):
                    grad_output[row, column] -= grad / f32(n_actions)
    if networks.hooks & calls.CRITIC_LOSS:
        loss = calls.call(calls.CRITIC_LOSS, (q, grad_output))
    backward(networks.online, activations, grad_output, gradient, None)
    calls.add_parameter_gradient(networks.hooks & calls.CRITIC_LOSS, networks.online.parameters, gradient)
    clip_grad_norm(gradient, max_grad_norm)
    step(networks.optimiser, networks.online.parameters, gradient, learning_rate)
    return loss
