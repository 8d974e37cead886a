"""The policy's distribution: a categorical for each discrete part of the action, then a diagonal Gaussian."""

import math
from typing import Any, NamedTuple

import numpy as np

from pipeline.agent.mixed_actions import FORBIDDEN
from pipeline.engines.fused.jit import Array, f32, singledispatch, subroutine
from pipeline.engines.fused.networks.mlp import MLP, forward
from pipeline.engines.fused.preprocessing import features

_LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_SDE_EPSILON = 1e-6


class Network(NamedTuple):
    """An actor and a critic that share one array of parameters. A Gaussian's log_std comes first in that array."""

    actor: Any  # an `MLP` or a `RecurrentMLP`
    critic: Any
    categories: Array  # as `features` takes them
    mask_size: int
    choices: Array  # the size of each discrete part of the action
    continuous: int  # how many of the action's columns are Gaussian
    is_bernoulli: bool  # the actor gives one logit for each part, which is that of 1 against 0
    use_sde: bool  # log_std has a row for each of the actor's last hidden units (Raffin et al., 2021)


@singledispatch
def activations_of(mlp: MLP, categories: Array, observations: Array) -> list[Array]:
    """Runs the actor or the critic. The last two activations are its latent and its output."""
    return forward(mlp, features(categories, observations))


@subroutine
def outputs_of(network: Network, activations: list[Array], observations: Array) -> Array:
    """Returns the masked logits of all discrete parts side by side, followed by the Gaussian's means."""
    outputs = activations[-1]
    if network.is_bernoulli:
        logits, outputs = outputs, np.empty((len(outputs), 2 * outputs.shape[1]), f32)
        for row in range(len(outputs)):
            for part in range(logits.shape[1]):
                outputs[row, 2 * part], outputs[row, 2 * part + 1] = 0, logits[row, part]
    for row in range(len(outputs)):
        for choice in range(network.mask_size):
            if not observations[row, len(network.categories) + choice]:
                outputs[row, choice] = FORBIDDEN
    return outputs


@subroutine
def sample(network: Network, outputs: Array, latent: Array, noise: Array, actions: Array) -> None:
    """Fills `actions` with samples. An action whose masks allow nothing is NaN.

    `noise` is standard Gumbel for logits and standard normal for means. With gSDE, it is the exploration matrix.
    """
    for row in range(len(outputs)):
        start = 0
        for part in range(len(network.choices)):
            best, size = start, network.choices[part]
            for choice in range(start + 1, start + size):
                if outputs[row, choice] + noise[row, choice] > outputs[row, best] + noise[row, best]:
                    best = choice
            actions[row, part] = math.nan if outputs[row, best] == FORBIDDEN else best - start
            start += size
        for part in range(network.continuous):
            deviation = 0.0
            if network.use_sde:
                for unit in range(latent.shape[1]):
                    deviation += latent[row, unit] * noise[row, unit * network.continuous + part]
            else:
                deviation = math.exp(network.actor.parameters[part]) * noise[row, start + part]
            actions[row, len(network.choices) + part] = outputs[row, start + part] + deviation


@subroutine
def log_stds_of(network: Network, latent: Array) -> Array:
    """Returns the log standard deviations, with a row for each Gaussian and a column for each row of the batch."""
    log_stds = np.empty((network.continuous, len(latent)), f32)
    for part in range(network.continuous):
        for row in range(len(latent)):
            log_stds[part, row] = _SDE_EPSILON if network.use_sde else network.actor.parameters[part]
        if network.use_sde:
            for unit in range(latent.shape[1]):
                variance = f32(math.exp(2.0 * network.actor.parameters[unit * network.continuous + part]))
                for row in range(len(latent)):
                    log_stds[part, row] += latent[row, unit] * latent[row, unit] * variance
            for row in range(len(latent)):
                log_stds[part, row] = 0.5 * math.log(log_stds[part, row])
    return log_stds


@subroutine
def evaluate(network: Network, outputs: Array, log_stds: Array, actions: Array) -> tuple[Array, Array]:
    """Returns each row's log-probability and entropy. It normalises the logits in place, as `backward` needs."""
    log_probs, entropies = np.empty(len(outputs)), np.empty(len(outputs))
    for row in range(len(outputs)):
        start, log_prob, entropy = 0, 0.0, 0.0
        for part in range(len(network.choices)):
            size, max_logit, total, weighted = network.choices[part], outputs[row, start], 0.0, 0.0
            for choice in range(start + 1, start + size):
                max_logit = max(max_logit, outputs[row, choice])
            for choice in range(start, start + size):
                exp_logit = math.exp(outputs[row, choice] - max_logit)
                total, weighted = total + exp_logit, weighted + exp_logit * (outputs[row, choice] - max_logit)
            log_total = math.log(total)
            for choice in range(start, start + size):
                outputs[row, choice] -= max_logit + log_total
            log_prob += outputs[row, start + int(actions[row, part])]
            entropy += log_total - weighted / total
            start += size
        for part in range(network.continuous):
            deviation = actions[row, len(network.choices) + part] - outputs[row, start + part]
            log_std = log_stds[part, row]
            log_prob -= 0.5 * deviation * deviation * math.exp(-2.0 * log_std) + log_std + _LOG_SQRT_2PI
            entropy += 0.5 + _LOG_SQRT_2PI + log_std
        log_probs[row], entropies[row] = log_prob, entropy
    return log_probs, entropies


@subroutine
def backward(
    network: Network, outputs: Array, log_stds: Array, actions: Array, grad_log_prob: Array, grad_entropy: Array
) -> tuple[Array, Array]:
    """Returns the loss's gradients at the actor's output and `log_stds`, from those at log-probability and entropy."""
    grad_output, grad_log_stds = np.empty(outputs.shape, f32), np.empty(log_stds.shape)
    for row in range(len(outputs)):
        start = 0
        for part in range(len(network.choices)):
            size, entropy = network.choices[part], 0.0
            for choice in range(start, start + size):
                grad_output[row, choice] = math.exp(outputs[row, choice])
                entropy -= grad_output[row, choice] * outputs[row, choice]
            for choice in range(start, start + size):
                prob, taken = grad_output[row, choice], choice == start + int(actions[row, part])
                from_entropy = grad_entropy[row] * prob * (outputs[row, choice] + entropy)
                grad_output[row, choice] = grad_log_prob[row] * (taken - prob) - from_entropy
            start += size
        for part in range(network.continuous):
            deviation = actions[row, len(network.choices) + part] - outputs[row, start + part]
            precision = math.exp(-2.0 * log_stds[part, row])
            grad_output[row, start + part] = grad_log_prob[row] * deviation * precision
            grad_log_stds[part, row] = grad_log_prob[row] * (deviation * deviation * precision - 1) + grad_entropy[row]
    if network.is_bernoulli:
        pairs, grad_output = grad_output, np.empty((len(outputs), len(network.choices)), f32)
        for row in range(len(outputs)):
            for part in range(len(network.choices)):
                grad_output[row, part] = pairs[row, 2 * part + 1]
    return grad_output, grad_log_stds


@subroutine
def log_stds_backward(network: Network, latent: Array, log_stds: Array, grad_log_stds: Array, gradient: Array) -> None:
    """Fills in the gradient of the parameter log_std. As in SB3, no gradient reaches `latent` this way."""
    for part in range(network.continuous):
        if network.use_sde:
            for row in range(len(latent)):
                grad_log_stds[part, row] *= math.exp(-2.0 * log_stds[part, row])
        for unit in range(latent.shape[1] if network.use_sde else 1):
            index, total = unit * network.continuous + part, 0.0
            for row in range(len(latent)):
                total += grad_log_stds[part, row] * (latent[row, unit] * latent[row, unit] if network.use_sde else 1)
            gradient[index] = total * math.exp(2.0 * network.actor.parameters[index]) if network.use_sde else total
