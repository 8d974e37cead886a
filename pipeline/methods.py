"""PPO, A2C, SAC, TD3 and DQN, for users to subclass. The names in `__all__` are public, and docs/methods.md has them.

The losses here are those that the torch engine trains with. The fused engine has compiled versions of them, and calls
only the hooks that a subclass overrides.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import stable_baselines3 as sb3
import torch
from torch import Tensor
from torch.nn.functional import mse_loss, smooth_l1_loss

from pipeline.errors import suggest

__all__ = ["A2C", "DQN", "PPO", "SAC", "TD3", "Batch"]


class Batch:
    """A minibatch, whose attributes are tensors. Each is made when it is first read, so that unread ones cost nothing.

    A source is a tensor, a NumPy array, a dict of either, or a function that returns one of those.
    """

    def __init__(self, **sources: Any) -> None:
        self._sources = sources

    def __getattr__(self, name: str) -> Any:
        if name not in (sources := vars(self).get("_sources", {})):
            raise AttributeError(f"this batch has no {name}. {suggest(name, sources)}")
        value = vars(self)[name] = _as_tensors(sources[name]() if callable(sources[name]) else sources[name])
        return value

    def add(self, **sources: Any) -> "Batch":
        """Adds the values of the update's next stage, and returns the batch."""
        self._sources |= sources
        return self


def _as_tensors(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_tensors(part) for key, part in value.items()}
    if isinstance(value, np.ndarray):  # it is copied, since the engine reuses its arrays
        return torch.from_numpy(value.astype(np.int64 if value.dtype.kind == "i" else np.float32))
    return value


class Method:
    """What the five classes share."""

    policy: Any

    def after_update(self) -> None:
        """Is called after each update, without gradients. It may change the parameters of `self.policy` in place."""

    def reset_optimizers(self) -> None:
        """Makes the networks' optimisers forget their moments and their step counts."""
        for module in self.policy.modules():
            if optimizer := getattr(module, "optimizer", None):
                optimizer.state.clear()

    def train(self, *arguments: Any, **options: Any) -> None:
        """An engine replaces this. SB3's own update would ignore the hooks."""
        raise TypeError(f"only the pipeline can train {type(self).__name__}. Give it as algo=file.py:Class.")


class A2C(Method, sb3.A2C):
    """The whole loss is policy_loss + vf_coef * value_loss - ent_coef * entropy."""

    def policy_loss(self, batch: Batch) -> Tensor:
        return -(batch.advantage * batch.log_prob).mean()

    def value_loss(self, batch: Batch) -> Tensor:
        return mse_loss(batch.value, batch.returns)


class PPO(Method, sb3.PPO):
    """The whole loss is policy_loss + vf_coef * value_loss - ent_coef * entropy."""

    def policy_loss(self, batch: Batch) -> Tensor:
        ratio, clip = (batch.log_prob - batch.old_log_prob).exp(), batch.clip_range
        return -torch.min(batch.advantage * ratio, batch.advantage * ratio.clamp(1 - clip, 1 + clip)).mean()

    def value_loss(self, batch: Batch) -> Tensor:
        value, clip = batch.value, batch.clip_range_vf
        if clip is not None:
            value = batch.old_value + (value - batch.old_value).clamp(-clip, clip)
        return mse_loss(value, batch.returns)


class SAC(Method, sb3.SAC):
    def target(self, batch: Batch) -> Tensor:
        return batch.reward + batch.discount * (batch.next_q.min(0).values - batch.ent_coef * batch.next_log_prob)

    def critic_loss(self, batch: Batch) -> Tensor:
        return 0.5 * _sum_over_critics(mse_loss, batch)

    def actor_loss(self, batch: Batch) -> Tensor:
        return (batch.ent_coef * batch.log_prob - batch.policy_q.min(0).values).mean()


class TD3(Method, sb3.TD3):
    def target(self, batch: Batch) -> Tensor:
        return batch.reward + batch.discount * batch.next_q.min(0).values

    def critic_loss(self, batch: Batch) -> Tensor:
        return _sum_over_critics(mse_loss, batch)

    def actor_loss(self, batch: Batch) -> Tensor:
        return -batch.policy_q[0].mean()


class DQN(Method, sb3.DQN):
    double_q = False

    def target(self, batch: Batch) -> Tensor:
        choosing = batch.next_online_q_values if self.double_q else batch.next_q_values
        return batch.reward + batch.discount * batch.next_q_values.gather(1, choosing.argmax(1, keepdim=True))[:, 0]

    def critic_loss(self, batch: Batch) -> Tensor:
        return smooth_l1_loss(batch.q, batch.target)


def _sum_over_critics(loss: Callable[[Tensor, Tensor], Tensor], batch: Batch) -> Any:
    return sum(loss(q, batch.target) for q in batch.q)
