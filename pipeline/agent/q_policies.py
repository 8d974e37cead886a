"""The policies of DQN and QR-DQN, with a dueling head and with action masks."""

from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from torch import Tensor, nn

from pipeline.agent.layer_norm import PlainFeaturesDim
from pipeline.agent.mixed_actions import FORBIDDEN, has_masks, policy_class_for, space_without_masks, without_masks
from pipeline.agent.policy_kwargs import subclass_named_as
from pipeline.agent.preprocessing import parts_of


class DuelingHead(nn.Linear):
    """A last layer that gives Q = V + A - mean(A) (Wang et al., 2016).

    Its units are the advantages of each quantile in turn, and then the state's value for each quantile.
    """

    def __init__(self, in_features: int, n_actions: int, n_quantiles: int) -> None:
        super().__init__(in_features, n_quantiles * (n_actions + 1))
        self.n_actions, self.n_quantiles = n_actions, n_quantiles

    def forward(self, inputs: Tensor) -> Tensor:
        return self._q_values(super().forward(inputs))

    def _q_values(self, units: Tensor) -> Tensor:
        advantages = units[:, : -self.n_quantiles].reshape(-1, self.n_quantiles, self.n_actions)
        return (units[:, -self.n_quantiles :, None] + advantages - advantages.mean(2, keepdim=True)).flatten(1)

    def as_linear(self) -> nn.Linear:
        """Returns a plain layer that gives the same Q-values. One exists because they are linear in the units."""
        layer = torch.nn.utils.skip_init(nn.Linear, self.in_features, self.n_quantiles * self.n_actions)
        layer.weight.data = self._q_values(self.weight.detach().T).T.contiguous()
        layer.bias.data = self._q_values(self.bias.detach()[None])[0]
        return layer


class QPolicy(BasePolicy):
    """A mixin that extends both Q-networks. Masks are one more part of the observation, as in `mixed_actions`."""

    is_dueling = False

    def make_features_extractor(self) -> Any:
        seen = space_without_masks(self.observation_space)
        return self.features_extractor_class(seen, **self.features_extractor_kwargs)

    def make_q_net(self: Any) -> nn.Module:
        network = super().make_q_net()  # type: ignore[misc]
        return self._extended(network, network.q_net)

    def make_quantile_net(self: Any) -> nn.Module:
        network = super().make_quantile_net()  # type: ignore[misc]
        return self._extended(network, network.quantile_net)

    def _extended(self, network: Any, layers: Any) -> nn.Module:
        if self.is_dueling:
            n_actions = int(network.action_space.n)
            layers[-1] = DuelingHead(layers[-1].in_features, n_actions, layers[-1].out_features // n_actions)
        if has_masks(self.observation_space):
            network.features_extractor.register_forward_pre_hook(_drop_masks)
            network.register_forward_hook(_forbid_actions)
        return network.to(self.device)


class DuelingPolicy(QPolicy):
    is_dueling = True


def _drop_masks(_: nn.Module, inputs: tuple[Any]) -> tuple[Any]:
    return without_masks(inputs[0])[:1]


def _forbid_actions(_: nn.Module, inputs: tuple[Any], values: Tensor) -> Tensor:
    is_illegal = without_masks(inputs[0])[1] == 0
    return values.masked_fill(is_illegal[:, None] if values.dim() == 3 else is_illegal, FORBIDDEN)


def extended_policy(stock: Any, observation_space: spaces.Space, action_space: spaces.Space, is_dueling: bool) -> Any:
    """Returns the `stock` policy class of any algorithm, extended as its spaces and `algo.dueling` require."""
    parts = parts_of(observation_space).values()
    if hasattr(stock, "_process_sequence") and any(isinstance(part, spaces.MultiDiscrete) for part in parts):
        stock = subclass_named_as(stock, PlainFeaturesDim, stock)
    if not (hasattr(stock, "make_q_net") or hasattr(stock, "make_quantile_net")):
        return policy_class_for(stock, observation_space, action_space)
    is_extended = is_dueling or has_masks(observation_space)
    return subclass_named_as(stock, DuelingPolicy if is_dueling else QPolicy, stock) if is_extended else stock
