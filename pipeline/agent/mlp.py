"""A quick deterministic forward pass, for a stock policy without images.

For networks this small, SB3's `predict` takes several times as long as an env's step. NumPy is quickest, but its last
bits differ from torch's, and continuous actions would show that in stored scores. So where earlier releases acted
through torch, the layers are still torch's, and only the work around them is left out.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import BernoulliDistribution
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from torch import nn

from pipeline.agent.mixed_actions import FORBIDDEN, space_without_masks
from pipeline.agent.preprocessing import Parts, parts_of
from pipeline.agent.q_policies import DuelingHead
from pipeline.envs.actions import MixedSpace, choices
from pipeline.envs.spaces import Batch, is_image

Layer = Callable[[np.ndarray], np.ndarray]
Forward = Callable[..., np.ndarray]

_ACTOR_CRITIC = ("stable_baselines3.common.policies", "sb3_contrib.common.maskable.policies")
_RECURRENT = "sb3_contrib.common.recurrent.policies"
_CONTRIB_SQUASHED = ("sb3_contrib.tqc.policies", "sb3_contrib.crossq.policies")
_SQUASHED_GAUSSIAN = ("stable_baselines3.sac.policies", "pipeline.agent.droq_policies", *_CONTRIB_SQUASHED)


def quick_forward(network: BasePolicy, samples: bool = False) -> Forward | None:
    """Returns a function from observations, any masks and any LSTM's step to actions, or None if there is none."""
    parts, actions = parts_of(space_without_masks(network.observation_space)), network.action_space
    module = type(network).__module__
    is_flattened = network.features_extractor_class in (FlattenExtractor, CombinedExtractor)
    has_images = any(map(is_image, parts.values())) or any(type(each) is nn.Conv2d for each in network.modules())
    if has_images or not (is_flattened and (modules := list(_flattened(_actor(network))))):
        return None
    is_categorical, found = isinstance(actions, spaces.Discrete | spaces.MultiDiscrete), list(map(_layer, modules))
    is_plain = isinstance(parts.get(""), spaces.Box) and type(actions) is spaces.Box
    is_numpy = all(found) and (is_categorical or is_plain) and module not in (_RECURRENT, *_CONTRIB_SQUASHED)
    if samples and not (is_numpy and is_categorical and module in _ACTOR_CRITIC):
        return None
    layers: list[Layer] = list(filter(None, found)) if is_numpy else [partial(_in_torch, modules)]
    if quantiles := getattr(network, "n_quantiles", None) if is_categorical else None:
        layers.append(lambda x: x.reshape(len(x), quantiles, -1).mean(1))
    if samples:  # the Gumbel-max trick
        layers.append(lambda x: x + np.random.gumbel(size=x.shape))
    features, choose = flat_features(parts), _mode(network)

    def forward(batch: Batch, masks: np.ndarray | None, lstm: Layer | None = None) -> np.ndarray:
        x = lstm(features(batch)) if lstm else features(batch)
        for layer in layers:
            x = layer(x)
        if masks is not None:
            x[:, : masks.shape[1]][~masks] = FORBIDDEN
        return choose(x)

    return forward


def _in_torch(modules: list[nn.Module], inputs: np.ndarray) -> np.ndarray:
    x = torch.from_numpy(inputs)
    with torch.inference_mode():
        for module in modules:
            x = module.forward(x)
    return x.numpy()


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


def _mode(network: Any) -> Layer:
    """Returns a function from the network's outputs to its likeliest actions."""
    space, sizes = network.action_space, choices(network.action_space)
    if isinstance(getattr(network, "action_dist", None), BernoulliDistribution):
        return lambda x: (x > 0).astype(np.float32)
    if isinstance(space, spaces.Discrete):
        return lambda x: x.argmax(1)
    columns = [slice(*ends) for ends in pairwise(np.cumsum([0, *sizes]))]

    def choose(x: np.ndarray) -> np.ndarray:
        return np.stack([x[:, own].argmax(1) for own in columns], 1)

    if not isinstance(space, spaces.Box):
        return choose
    low, high = space.low.ravel(), space.high.ravel()
    if isinstance(space, MixedSpace):
        return lambda x: np.hstack([choose(x), x[:, sum(sizes) :]], dtype=np.float32).clip(low, high)
    if network.squash_output:
        return lambda x: (low + 0.5 * (x + 1.0) * (high - low)).clip(low, high)
    return lambda x: x.clip(low, high)


def _actor(network: Any) -> nn.Module:
    """Returns the modules from features to action. A user's subclass gets none, since it may change `forward`."""
    module = type(network).__module__
    if module in (*_ACTOR_CRITIC, _RECURRENT):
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
