"""The update of PPO (Schulman et al., 2017) and of A2C (Mnih et al., 2016), as SB3 makes it."""

import math
from typing import NamedTuple

import numpy as np

from pipeline.algos.fused import distributions
from pipeline.algos.fused.jit import kernel
from pipeline.algos.fused.network import Array, Network, backward, f32, features, forward
from pipeline.algos.fused.optimiser import Optimiser, step
from pipeline.algos.samples import Samples

POLICY_LOSS, VALUE_LOSS, ENTROPY_LOSS, LOSS, APPROX_KL, CLIP_FRACTION = range(6)  # the columns of `update`'s log


class Objective(NamedTuple):
    """A limit that does not apply is infinite. Without `is_proximal`, this is A2C's plain policy gradient."""

    is_proximal: bool
    normalize_advantage: bool
    clip_range: float
    clip_range_vf: float
    vf_coef: float
    ent_coef: float
    target_kl: float


@kernel
def update(
    network: Network,
    optimiser: Optimiser,
    objective: Objective,
    samples: Samples,
    orders: Array,
    batch_size: int,
    learning_rate: float,
) -> Array:
    """An epoch for each row of `orders`. Returns a row of losses for each minibatch that was reached."""
    count = orders.shape[1]
    log = np.zeros((len(orders) * -(-count // batch_size), 6))
    gradient, done = np.empty(len(network.parameters), f32), 0
    for order in orders:
        for start in range(0, count, batch_size):
            _loss(network, objective, samples, order[start : start + batch_size], log[done], gradient)
            done += 1
            if log[done - 1, APPROX_KL] > 1.5 * objective.target_kl:
                return log[:done]
            step(optimiser, network.parameters, gradient, learning_rate)
    return log[:done]


@kernel
def _loss(network: Network, objective: Objective, samples: Samples, rows: Array, log: Array, gradient: Array) -> None:
    """loss = -mean(surrogate) + vf_coef * mean((value - return)^2) - ent_coef * mean(entropy)"""
    inputs, actions = features(network, _take(samples.observations, rows)), _take(samples.actions, rows)
    actor, critic = forward(network, network.actor, inputs), forward(network, network.critic, inputs)
    log_probs, entropies = distributions.evaluate(network, actor[-1], actions)
    centre, spread = _moments(samples.advantages, rows) if objective.normalize_advantage else (0.0, 1.0)

    share = 1 / len(rows)
    by_log_prob, by_value = np.empty(len(rows)), np.empty((len(rows), 1), f32)
    for index, row in enumerate(rows):
        advantage = (samples.advantages[row] - centre) / spread
        if objective.is_proximal:
            log_ratio = log_probs[index] - samples.log_probs[row]
            ratio = math.exp(log_ratio)
            clipped = min(max(ratio, 1 - objective.clip_range), 1 + objective.clip_range)
            surrogate = min(ratio * advantage, clipped * advantage)
            slope = 0.0 if clipped * advantage < ratio * advantage else ratio * advantage
            log[APPROX_KL] += share * (ratio - 1 - log_ratio)
            log[CLIP_FRACTION] += share * (clipped != ratio)
        else:
            surrogate, slope = log_probs[index] * advantage, advantage
        by_log_prob[index] = -share * slope

        change = float(critic[-1][index, 0]) - samples.values[row]
        allowed = min(max(change, -objective.clip_range_vf), objective.clip_range_vf)
        error = samples.values[row] + allowed - samples.returns[row]
        by_value[index, 0] = 0.0 if abs(change) > objective.clip_range_vf else share * objective.vf_coef * 2 * error

        log[POLICY_LOSS] -= share * surrogate
        log[VALUE_LOSS] += share * error * error
        log[ENTROPY_LOSS] -= share * entropies[index]
    log[LOSS] = log[POLICY_LOSS] + objective.vf_coef * log[VALUE_LOSS] + objective.ent_coef * log[ENTROPY_LOSS]

    by_entropy = -share * objective.ent_coef
    by_output = distributions.backward(network, actor[-1], actions, by_log_prob, by_entropy, gradient)
    backward(network, network.actor, actor, by_output, gradient)
    backward(network, network.critic, critic, by_value, gradient)


@kernel
def _take(table: Array, rows: Array) -> Array:
    taken = np.empty((len(rows), table.shape[1]), f32)
    for index, row in enumerate(rows):
        for column in range(table.shape[1]):
            taken[index, column] = table[row, column]
    return taken


@kernel
def _moments(values: Array, rows: Array) -> tuple[float, float]:
    """The mean and the sample's standard deviation. A lone value is left as it is."""
    if len(rows) == 1:
        return 0.0, 1.0
    total = squares = 0.0
    for row in rows:
        total += values[row]
    for row in rows:
        squares += (values[row] - total / len(rows)) ** 2
    return total / len(rows), math.sqrt(squares / (len(rows) - 1)) + 1e-8


@kernel
def explained_variance(samples: Samples) -> float:
    rows = np.arange(len(samples.returns))
    spread = _moments(samples.returns, rows)[1] - 1e-8
    return 1 - ((_moments(samples.advantages, rows)[1] - 1e-8) / spread) ** 2 if spread > 0 else math.nan
