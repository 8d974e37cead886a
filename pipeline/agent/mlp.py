"""A NumPy copy of a plain MLP's deterministic forward pass.

For networks this small, torch spends several times longer on dispatch than an env does on its step.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from pipeline.agent.mixed_actions import FORBIDDEN, space_without_masks
from pipeline.agent.preprocessing import Parts, parts_of
from pipeline.agent.q_policies import DuelingHead
from pipeline.envs.actions import MixedSpace, choices
from pipeline.envs.spaces import Batch, is_image

Layer = Callable[[np.ndarray], np.ndarray]
Forward = Callable[[Batch, np.ndarray | None], np.ndarray]

_ACTOR_CRITIC = ("stable_baselines3.common.policies", "sb3_contrib.common.maskable.policies")
_SQUASHED_GAUSSIAN = ("stable_baselines3.sac.policies", "pipeline.agent.droq_policies")


def numpy_forward(network: BasePolicy, samples: bool = False) -> Forward | None:
    """Returns a function from observations and any masks to actions, or None if the network needs torch.

    Its last bits differ from torch's. Continuous actions would show that, so they need a single Box observation.
    """
    parts, actions = parts_of(space_without_masks(network.observation_space)), network.action_space
    is_flattened = network.features_extractor_class in (FlattenExtractor, CombinedExtractor)
    is_plain = isinstance(parts.get(""), spaces.Box) and not isinstance(actions, MixedSpace)
    is_categorical = isinstance(actions, spaces.Discrete | spaces.MultiDiscrete)
    is_covered = is_categorical or (is_plain and isinstance(actions, spaces.Box))
    if not (is_flattened and is_covered) or any(map(is_image, parts.values())):
        return None
    if samples and not (is_categorical and type(network).__module__ in _ACTOR_CRITIC):
        return None
    found = [_layer(module) for module in _flattened(_actor(network))]
    layers = [layer for layer in found if layer]
    if not found or len(layers) < len(found):
        return None
    if quantiles := getattr(network, "n_quantiles", None):
        layers.append(lambda x: x.reshape(len(x), quantiles, -1).mean(1))
    if samples:  # the Gumbel-max trick
        layers.append(lambda x: x + np.random.gumbel(size=x.shape))
    features, choose = flat_features(parts), _modes(choices(actions)) if is_categorical else _bounded(network)

    def forward(batch: Batch, masks: np.ndarray | None) -> np.ndarray:
        x = features(batch)
        for layer in layers:
            x = layer(x)
        return choose(x if masks is None else np.where(masks, x, FORBIDDEN))

    return forward


def flat_features(parts: Parts) -> Callable[[Batch], np.ndarray]:
    """Returns a function that flattens a batch as SB3's `CombinedExtractor` does. No part may be an image."""

    def encoded(space: spaces.Space, values: np.ndarray) -> np.ndarray:
        values = values.reshape(len(values), -1)
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            values = np.hstack([values[:, [column]] == np.arange(size) for column, size in enumerate(choices(space))])
        return values.astype(np.float32, copy=False)

    if isinstance(parts.get(""), spaces.Box):
        return lambda batch: batch[""].reshape(len(batch[""]), -1).astype(np.float32, copy=False)
    return lambda batch: np.hstack([encoded(space, batch[key]) for key, space in parts.items()])


def _modes(sizes: list[int]) -> Layer:
    columns = [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]))]
    return (lambda x: x.argmax(1)) if len(sizes) == 1 else lambda x: np.stack([x[:, c].argmax(1) for c in columns], 1)


def _bounded(network: Any) -> Layer:
    low, high = network.action_space.low.ravel(), network.action_space.high.ravel()
    if network.squash_output:
        return lambda x: (low + 0.5 * (x + 1.0) * (high - low)).clip(low, high)
    return lambda x: x.clip(low, high)


def _actor(network: Any) -> nn.Module:
    """Returns the modules from features to action. A user's subclass gets none, since it may change `forward`."""
    module = type(network).__module__
    if module in _ACTOR_CRITIC:
        squash = [nn.Tanh()] if network.squash_output else []
        return nn.Sequential(network.mlp_extractor.policy_net, network.action_net, *squash)
    if module == "stable_baselines3.dqn.policies":
        return network.q_net.q_net
    if module == "sb3_contrib.qrdqn.policies":
        return network.quantile_net.quantile_net
    if module in _SQUASHED_GAUSSIAN:
        return nn.Sequential(network.actor.latent_pi, network.actor.mu, nn.Tanh())
    if module == "stable_baselines3.td3.policies":
        return network.actor.mu
    return nn.Sequential()


def _flattened(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, nn.Sequential):
        for child in module:
            yield from _flattened(child)
    else:
        yield module


def _layer(module: nn.Module) -> Layer | None:
    if type(module) is nn.Linear:
        return partial(_affine, module.weight.detach().numpy().T.copy(), module.bias.detach().numpy())
    if type(module) is nn.LayerNorm:
        return partial(_layer_norm, module.weight.detach().numpy(), module.bias.detach().numpy(), module.eps)
    if type(module) is DuelingHead:
        return _layer(module.as_linear())
    if type(module) is nn.Tanh:
        return np.tanh
    if type(module) is nn.ReLU:
        return partial(np.maximum, np.float32(0))
    if type(module) is nn.Hardtanh:
        return partial(np.clip, a_min=module.min_val, a_max=module.max_val)
    return None


def _affine(weight: np.ndarray, bias: np.ndarray, x: np.ndarray) -> np.ndarray:
    y = x.dot(weight)
    y += bias
    return y


def _layer_norm(weight: np.ndarray, bias: np.ndarray, epsilon: float, x: np.ndarray) -> np.ndarray:
    x = x - x.sum(1, keepdims=True) / len(weight)  # `mean` and `var` take several times as long
    return x / np.sqrt((x * x).sum(1, keepdims=True) / len(weight) + epsilon) * weight + bias
