"""A NumPy copy of a plain MLP's deterministic forward pass.

For networks this small, torch spends several times longer on dispatch than an env does on its step.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.dqn.policies import DQNPolicy
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from pipeline.agent.droq_policies import DroQPolicy
from pipeline.envs.spaces import is_image

Layer = Callable[[np.ndarray], np.ndarray]


def numpy_forward(network: BasePolicy) -> Layer | None:
    """Maps a batch of observations to actions, or is None for a network that needs torch."""
    observations, actions = network.observation_space, network.action_space
    is_vector = isinstance(observations, spaces.Box) and not is_image(observations)
    is_flattened = is_vector and network.features_extractor_class is FlattenExtractor
    if not (is_flattened and isinstance(actions, spaces.Box | spaces.Discrete)):
        return None
    found = [_layer(module) for module in _flattened(_actor(network))]
    layers = [layer for layer in found if layer]
    if not found or len(layers) < len(found):
        return None
    if isinstance(actions, spaces.Discrete):
        layers.append(lambda x: x.argmax(1))
    else:
        low, high = actions.low.ravel(), actions.high.ravel()
        if network.squash_output:
            layers.append(lambda x: low + 0.5 * (x + 1.0) * (high - low))
        layers.append(lambda x: x.clip(low, high))

    def forward(x: np.ndarray) -> np.ndarray:
        x = x.reshape(len(x), -1).astype(np.float32, copy=False)
        for layer in layers:
            x = layer(x)
        return x

    return forward


def _actor(network: BasePolicy) -> nn.Module:
    """The modules from features to action. Exact types only: a subclass may have changed `forward`."""
    if type(network) is ActorCriticPolicy:
        squash = [nn.Tanh()] if network.squash_output else []
        return nn.Sequential(network.mlp_extractor.policy_net, network.action_net, *squash)
    if type(network) is DQNPolicy:
        return network.q_net.q_net
    if type(network) is SACPolicy or type(network) is DroQPolicy:
        return nn.Sequential(network.actor.latent_pi, network.actor.mu, nn.Tanh())
    if type(network) is TD3Policy:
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
