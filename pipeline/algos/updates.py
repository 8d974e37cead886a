"""How an update that takes one step on a whole rollout begins and ends."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from stable_baselines3.common.utils import explained_variance


class Rollout(NamedTuple):
    """The first three are from the policy as it is now, and carry gradients. `entropy` is a mean."""

    values: torch.Tensor
    log_probs: torch.Tensor
    entropy: torch.Tensor
    advantages: torch.Tensor
    returns: torch.Tensor


def whole_rollout(model: Any) -> Rollout:
    model.policy.set_training_mode(True)
    (batch,) = model.rollout_buffer.get(batch_size=None)
    actions = batch.actions.long().flatten() if isinstance(model.action_space, spaces.Discrete) else batch.actions
    values, log_probs, entropies = model.policy.evaluate_actions(batch.observations, actions)
    advantages = batch.advantages
    if model.normalize_advantage:
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    entropy = (-log_probs if entropies is None else entropies).mean()
    return Rollout(values.flatten(), log_probs, entropy, advantages, batch.returns)


def record_update(model: Any, measures: Mapping[str, torch.Tensor | float]) -> None:
    model._n_updates += 1
    buffer = model.rollout_buffer
    fit = explained_variance(buffer.values.flatten(), buffer.returns.flatten())
    std = {"std": model.policy.log_std.exp().mean()} if hasattr(model.policy, "log_std") else {}
    for name, value in {**measures, **std, "explained_variance": fit, "n_updates": model._n_updates}.items():
        model.logger.record(f"train/{name}", value.item() if isinstance(value, torch.Tensor) else value)
