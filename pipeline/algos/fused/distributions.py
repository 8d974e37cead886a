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
                deviation = float(actions[row, part]) - outputs[row, part]
                log_probs[row] -= 0.5 * deviation * deviation * precision + log_std + _LOG_SQRT_2PI
                entropies[row] += 0.5 + _LOG_SQRT_2PI + log_std
    for row in range(len(outputs)):
        start = 0
        for part, size in enumerate(network.choices):
            max_logit, total, weighted = outputs[row, start], 0.0, 0.0
            for choice in range(start + 1, start + size):
                max_logit = max(max_logit, outputs[row, choice])
            for choice in range(start, start + size):
                exp_logit = math.exp(outputs[row, choice] - max_logit)
                total, weighted = total + exp_logit, weighted + exp_logit * (outputs[row, choice] - max_logit)
            log_total = math.log(total)
            for choice in range(start, start + size):
                outputs[row, choice] -= max_logit + log_total
            log_probs[row] += outputs[row, start + int(actions[row, part])]
            entropies[row] += log_total - weighted / total
            start += size
    return log_probs, entropies


@kernel
def backward(
    network: Network, outputs: Array, actions: Array, grad_log_prob: Array, grad_entropy: float, gradient: Array
) -> Array:
    """The loss's gradient at `outputs`, from its gradients at each row's log-probability and entropy."""
    grad_output = np.empty(outputs.shape, f32)
    if len(network.choices) == 0:
        for part in range(outputs.shape[1]):
            precision, grad_log_std = math.exp(-2.0 * network.parameters[part]), 0.0
            for row in range(len(outputs)):
                deviation = float(actions[row, part]) - outputs[row, part]
                grad_output[row, part] = grad_log_prob[row] * deviation * precision
                grad_log_std += grad_log_prob[row] * (deviation * deviation * precision - 1) + grad_entropy
            gradient[part] = grad_log_std
    for row in range(len(outputs)):
        start = 0
        for part, size in enumerate(network.choices):
            entropy = 0.0
            for choice in range(start, start + size):
                grad_output[row, choice] = math.exp(outputs[row, choice])
                entropy -= grad_output[row, choice] * outputs[row, choice]
            for choice in range(start, start + size):
                prob, taken = grad_output[row, choice], choice == start + int(actions[row, part])
                from_entropy = grad_entropy * prob * (outputs[row, choice] + entropy)
                grad_output[row, choice] = grad_log_prob[row] * (taken - prob) - from_entropy
            start += size
    return grad_output
