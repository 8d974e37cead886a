"""The policy's distribution: a categorical for each part of a discrete action, or else a diagonal Gaussian.

`outputs` are the actor's: the logits of all parts side by side, or the means.
"""

import math

import numpy as np

from pipeline.algos.fused.jit import kernel
from pipeline.algos.fused.network import Array, Network, f32

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)


@kernel
def sample(network: Network, outputs: Array, noise: Array, actions: Array) -> None:
    """`noise` has a value for each output: standard Gumbel for logits, and standard normal for means."""
    for row in range(len(outputs)):
        if len(network.choices) == 0:
            for part in range(outputs.shape[1]):
                actions[row, part] = outputs[row, part] + math.exp(network.parameters[part]) * noise[row, part]
        start = 0
        for part, size in enumerate(network.choices):
            best = start
            for choice in range(start + 1, start + size):
                if outputs[row, choice] + noise[row, choice] > outputs[row, best] + noise[row, best]:
                    best = choice
            actions[row, part] = best - start
            start += size


@kernel
def evaluate(network: Network, outputs: Array, actions: Array) -> tuple[Array, Array]:
    """Each row's log-probability and entropy. Logits are left normalised, as `backward` wants them."""
    log_probs, entropies = np.zeros(len(outputs)), np.zeros(len(outputs))
    if len(network.choices) == 0:
        for part in range(outputs.shape[1]):
            log_std = float(network.parameters[part])
            precision = math.exp(-2.0 * log_std)
            for row in range(len(outputs)):
                gap = float(actions[row, part]) - outputs[row, part]
                log_probs[row] -= 0.5 * gap * gap * precision + log_std + _LOG_SQRT_2PI
                entropies[row] += 0.5 + _LOG_SQRT_2PI + log_std
    for row in range(len(outputs)):
        start = 0
        for part, size in enumerate(network.choices):
            top, total, weighted = outputs[row, start], 0.0, 0.0
            for choice in range(start + 1, start + size):
                top = max(top, outputs[row, choice])
            for choice in range(start, start + size):
                odds = math.exp(outputs[row, choice] - top)
                total, weighted = total + odds, weighted + odds * (outputs[row, choice] - top)
            log_total = math.log(total)
            for choice in range(start, start + size):
                outputs[row, choice] -= top + log_total
            log_probs[row] += outputs[row, start + int(actions[row, part])]
            entropies[row] += log_total - weighted / total
            start += size
    return log_probs, entropies


@kernel
def backward(
    network: Network, outputs: Array, actions: Array, by_log_prob: Array, by_entropy: float, gradient: Array
) -> Array:
    """The loss's slope at `outputs`, from its slopes at each row's log-probability and entropy."""
    slope = np.empty(outputs.shape, f32)
    if len(network.choices) == 0:
        for part in range(outputs.shape[1]):
            precision, by_log_std = math.exp(-2.0 * network.parameters[part]), 0.0
            for row in range(len(outputs)):
                gap = float(actions[row, part]) - outputs[row, part]
                slope[row, part] = by_log_prob[row] * gap * precision
                by_log_std += by_log_prob[row] * (gap * gap * precision - 1) + by_entropy
            gradient[part] = by_log_std
    for row in range(len(outputs)):
        start = 0
        for part, size in enumerate(network.choices):
            entropy = 0.0
            for choice in range(start, start + size):
                slope[row, choice] = math.exp(outputs[row, choice])
                entropy -= slope[row, choice] * outputs[row, choice]
            for choice in range(start, start + size):
                chance, taken = slope[row, choice], choice == start + int(actions[row, part])
                from_entropy = by_entropy * chance * (outputs[row, choice] + entropy)
                slope[row, choice] = by_log_prob[row] * (taken - chance) - from_entropy
            start += size
    return slope
