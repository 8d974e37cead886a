"""SB3's actor-critic policies, with action masks and with actions that are partly categorical, partly continuous.

The masks are one more part of the observation, which the network does not see. So any rollout buffer stores them,
and the algorithms need no change.
"""

from collections.abc import Sequence
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import DiagGaussianDistribution, MultiCategoricalDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor, nn

from pipeline.agent.policy_kwargs import subclass_named_as
from pipeline.envs.actions import MixedSpace, choices

_MASKS, _LONE = "_action_masks", "_observation"  # `ObservationAdapter` gives no part such a name
FORBIDDEN = -1e8  # as a logit; minus infinity would make the entropy NaN


def add_masks(observation: Any, masks: Any) -> dict[str, Any]:
    """Returns the observation as a dict with the masks added. It takes arrays, tensors, or a Dict's spaces."""
    return (observation if isinstance(observation, dict) else {_LONE: observation}) | {_MASKS: masks}


def without_masks(observation: dict[str, Any]) -> tuple[Any, Any]:
    """Undoes `add_masks`, and returns the observation and the masks."""
    parts = {key: part for key, part in observation.items() if key != _MASKS}
    return parts.get(_LONE, parts), observation[_MASKS]


def masked_space(observation_space: spaces.Space, action_space: spaces.Space) -> spaces.Dict:
    parts = dict(observation_space.spaces) if isinstance(observation_space, spaces.Dict) else observation_space
    return spaces.Dict(add_masks(parts, spaces.MultiBinary(sum(choices(action_space)))))


def space_without_masks(observation_space: Any) -> spaces.Space:
    seen = without_masks(observation_space.spaces)[0] if has_masks(observation_space) else observation_space
    return spaces.Dict(seen) if isinstance(seen, dict) else seen


def has_masks(observation_space: spaces.Space) -> bool:
    return isinstance(observation_space, spaces.Dict) and _MASKS in observation_space.spaces


class MaskedCategoricalDistribution(MultiCategoricalDistribution):
    masks: Tensor | None = None

    def proba_distribution(self, action_logits: Tensor) -> Any:
        masked = action_logits if self.masks is None else action_logits.masked_fill(~self.masks, FORBIDDEN)
        return super().proba_distribution(masked)

    def log_prob(self, actions: Tensor) -> Tensor:
        return super().log_prob(actions.reshape(-1, len(self.action_dims)))


class MixedDistribution(DiagGaussianDistribution):
    """Independent categoricals and Gaussians, in the columns of a `MixedSpace`."""

    def __init__(self, sizes: Sequence[int], continuous: int) -> None:
        super().__init__(continuous)
        self.categorical = MaskedCategoricalDistribution(list(sizes))

    def proba_distribution_net(self, latent_dim: int, log_std_init: float = 0.0) -> tuple[nn.Module, nn.Parameter]:
        outputs = sum(self.categorical.action_dims) + self.action_dim
        return nn.Linear(latent_dim, outputs), nn.Parameter(torch.full((self.action_dim,), float(log_std_init)))

    def proba_distribution(self, mean_actions: Tensor, log_std: Tensor) -> Any:
        self.categorical.proba_distribution(mean_actions[:, : -self.action_dim])
        return super().proba_distribution(mean_actions[:, -self.action_dim :], log_std)

    def log_prob(self, actions: Tensor) -> Tensor:
        indices, values = actions[:, : -self.action_dim], actions[:, -self.action_dim :]
        return self.categorical.log_prob(indices) + super().log_prob(values)

    def entropy(self) -> Any:
        return self.categorical.entropy() + self.distribution.entropy().sum(dim=1)

    def sample(self) -> Tensor:
        return torch.cat([self.categorical.sample().float(), super().sample()], dim=1)

    def mode(self) -> Tensor:
        return torch.cat([self.categorical.mode().float(), super().mode()], dim=1)


class _MixedActions(ActorCriticPolicy):
    def make_features_extractor(self) -> Any:
        if not has_masks(self.observation_space):
            return super().make_features_extractor()
        seen = space_without_masks(self.observation_space)
        extractor = self.features_extractor_class(seen, **self.features_extractor_kwargs)
        extractor.register_forward_pre_hook(self._take_masks)
        return extractor

    def _take_masks(self, _: nn.Module, inputs: tuple[dict[str, Tensor]]) -> tuple[Any]:
        """Hands the masks to the distribution. This hooks the extractor, since every observation passes through it."""
        seen, masks = without_masks(inputs[0])
        categorical: Any = getattr(self.action_dist, "categorical", self.action_dist)
        categorical.masks = masks > 0
        return (seen,)

    def _build(self, lr_schedule: Any) -> None:
        if isinstance(space := self.action_space, MixedSpace):
            self.action_dist = MixedDistribution(space.sizes, space.continuous)
        else:
            self.action_dist = MaskedCategoricalDistribution(choices(space))
        super()._build(lr_schedule)


def policy_class_for(stock: Any, observation_space: spaces.Space, action_space: spaces.Space) -> Any:
    """Returns the `stock` policy class, which is extended if the spaces have masks or mixed actions."""
    is_extended = has_masks(observation_space) or isinstance(action_space, MixedSpace)
    return subclass_named_as(stock, _MixedActions, stock) if is_extended else stock
