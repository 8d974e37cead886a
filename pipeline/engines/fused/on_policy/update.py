"""The update of PPO (Schulman et al., 2017) and of A2C (Mnih et al., 2016), as SB3 makes it."""

import math
from typing import NamedTuple

import numpy as np

from pipeline.engines.fused.jit import Array, Handle, f32, inlined, kernel, subroutine
from pipeline.engines.fused.methods import calls
from pipeline.engines.fused.networks.mlp import backward, take
from pipeline.engines.fused.networks.optimiser import Optimiser, clip_grad_norm, step
from pipeline.engines.fused.on_policy import distributions
from pipeline.engines.fused.on_policy.distributions import Network, activations_of
from pipeline.engines.samples import Samples

POLICY_LOSS, VALUE_LOSS, ENTROPY_LOSS, LOSS, APPROX_KL, CLIP_FRACTION = range(6)  # the columns of `update`'s log


class Objective(NamedTuple):
    """The loss's settings. A limit that does not apply is infinite. Without `is_ppo`, the loss is A2C's."""

    is_ppo: bool
    normalize_advantage: bool
    clip_range: float
    clip_range_vf: float
    vf_coef: float
    ent_coef: float
    target_kl: float
    max_grad_norm: float
    hooks: int = 0


@kernel
def update(
    handle: Handle[Network],
    optimiser: Optimiser,
    objective: Objective,
    samples: Samples,
    permutations: Array,
    batch_size: int,
    learning_rate: float,
) -> tuple[Array, float]:
    """Trains for one epoch for each row of `permutations`.

    Returns a row of losses for each minibatch that was reached, and the critic's explained variance beforehand.
    """
    network, count = handle.value, permutations.shape[1]
    log, fit = np.zeros((len(permutations) * -(-count // batch_size), 6)), _explained_variance(samples, permutations[0])
    gradient, done = np.empty(len(network.actor.parameters), f32), 0
    for epoch in range(len(permutations)):
        for start in range(0, count, batch_size):
            _loss(network, objective, samples, permutations[epoch][start : start + batch_size], log[done], gradient)
            done += 1
            if log[done - 1, APPROX_KL] > 1.5 * objective.target_kl:
                return log[:done], fit
            clip_grad_norm(gradient, objective.max_grad_norm)
            step(optimiser, network.actor.parameters, gradient, learning_rate)
    return log[:done], fit


@inlined
def _loss(network: Network, objective: Objective, samples: Samples, rows: Array, log: Array, gradient: Array) -> None:
    """Fills `log` and `gradient` for -mean(surrogate) + vf_coef * mean((value - return)^2) - ent_coef * entropy."""
    observations, actions = take(samples.observations, rows), take(samples.actions, rows)
    actor = activations_of(network.actor, network.categories, observations)
    critic = activations_of(network.critic, network.categories, observations)
    outputs = distributions.outputs_of(network, actor, observations)
    log_stds = distributions.log_stds_of(network, actor[-2])
    log_probs, entropies = distributions.evaluate(network, outputs, log_stds, actions)
    values = critic[-1]
    mean, std = _moments(samples.advantages, rows) if objective.normalize_advantage else (0.0, 1.0)

    weight = 1 / len(rows)
    grad_log_prob, grad_value = np.empty(len(rows)), np.empty((len(rows), 1), f32)
    grad_entropy = np.empty(len(rows))
    for index, row in enumerate(rows):
        advantage = (samples.advantages[row] - mean) / std
        if objective.is_ppo:
            log_ratio = log_probs[index] - samples.log_probs[row]
            ratio = math.exp(log_ratio)
            clipped = min(max(ratio, 1 - objective.clip_range), 1 + objective.clip_range)
            surrogate = min(ratio * advantage, clipped * advantage)
            grad_surrogate = 0.0 if clipped * advantage < ratio * advantage else ratio * advantage
            log[APPROX_KL] += weight * (ratio - 1 - log_ratio)
            log[CLIP_FRACTION] += weight * (clipped != ratio)
        else:
            surrogate, grad_surrogate = log_probs[index] * advantage, advantage
        grad_log_prob[index], grad_entropy[index] = -weight * grad_surrogate, -weight * objective.ent_coef

        change = values[index, 0] - samples.values[row]
        clipped_change = min(max(change, -objective.clip_range_vf), objective.clip_range_vf)
        error = samples.values[row] + clipped_change - samples.returns[row]
        grad_value[index, 0] = 0.0 if abs(change) > objective.clip_range_vf else weight * objective.vf_coef * 2 * error

        log[POLICY_LOSS] -= weight * surrogate
        log[VALUE_LOSS] += weight * error * error
        log[ENTROPY_LOSS] -= weight * entropies[index]
    if objective.hooks:
        for_policy = (log_probs, grad_log_prob), (entropies, grad_entropy)
        calls.call(calls.ON_POLICY_LOSS, (rows, mean, std, log, for_policy[0], for_policy[1], (values, grad_value)))
    log[LOSS] = log[POLICY_LOSS] + objective.vf_coef * log[VALUE_LOSS] + objective.ent_coef * log[ENTROPY_LOSS]

    grad_output, grad_log_stds = distributions.backward(
        network, outputs, log_stds, actions, grad_log_prob, grad_entropy
    )
    distributions.log_stds_backward(network, actor[-2], log_stds, grad_log_stds, gradient)
    backward(network.actor, actor, grad_output, gradient, None)
    backward(network.critic, critic, grad_value, gradient, None)
    calls.add_parameter_gradient(objective.hooks, network.actor.parameters, gradient)


@subroutine
def _moments(values: Array, rows: Array) -> tuple[float, float]:
    """Returns the mean and the sample standard deviation. A lone value gives 0 and 1, so it is left unchanged."""
    if len(rows) == 1:
        return 0.0, 1.0
    total = squares = 0.0
    for row in rows:
        total += values[row]
    for row in rows:
        squares += (values[row] - total / len(rows)) ** 2
    return total / len(rows), math.sqrt(squares / (len(rows) - 1)) + 1e-8


@subroutine
def _explained_variance(samples: Samples, rows: Array) -> float:
    std = _moments(samples.returns, rows)[1] - 1e-8
    return 1 - ((_moments(samples.advantages, rows)[1] - 1e-8) / std) ** 2 if std > 0 else math.nan
