"""A2C (Mnih et al., 2016) and PPO (Schulman et al., 2017), as SB3 has them."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import explained_variance

from pipeline.engines.samples import Samples
from pipeline.engines.torch.base import TorchAlgorithm, descend, metrics
from pipeline.engines.torch.cuda_graph import leaves, map_tensors
from pipeline.methods import A2C, PPO, Batch

_LIBRARIES = ("stable_baselines3.", "torch.", "pipeline.")


class TorchOnPolicy(TorchAlgorithm, OnPolicyAlgorithm):
    """The on-policy base class. It copies each rollout once into `rollout`, on the device, where images stay bytes."""

    rollout: Any = None
    normalize_advantage: bool

    def _setup_model(self) -> None:
        super()._setup_model()
        self.policy.optimizer = self.fused(self.policy.optimizer)

    def _start_update(self) -> int:
        """Prepares an update by copying the rollout to the device, and returns the number of samples."""
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        buffer = self.rollout_buffer
        arrays = Samples(*(getattr(buffer, name) for name in Samples._fields))
        arrays = arrays if buffer.generator_ready else map_tensors(buffer.swap_and_flatten, arrays)
        count = len(arrays.returns)
        if self.rollout is None or count > len(self.rollout.returns):
            if self.cuda_graphs:
                vars(self).pop("run_gradient_step", None)  # it would read the old tensors
            rows = max(count, self.n_steps * self.n_envs)
            self.rollout = map_tensors(lambda array: self._static(array, rows), arrays)
        for static, array in zip(leaves(self.rollout), leaves(arrays), strict=True):
            static[:count].copy_(torch.from_numpy(array))
        self.record(explained_variance=explained_variance(arrays.values.ravel(), arrays.returns.ravel()))
        return count

    def _static(self, array: np.ndarray, rows: int) -> torch.Tensor:
        """Allocates a column of `rollout`. Channels go last, for speed, unless a user's module might call `view`."""
        is_stock = all(type(each).__module__.startswith(_LIBRARIES) for each in self.policy.modules())
        layout = torch.channels_last if array.ndim == 4 and is_stock else torch.contiguous_format
        dtype = torch.from_numpy(array).dtype
        return torch.empty((rows, *array.shape[1:]), dtype=dtype, device=self.device, memory_format=layout)

    def _losses(self: Any, rows: torch.Tensor, **more: Any) -> tuple[Batch, list[torch.Tensor]]:
        """Returns the minibatch, and its policy loss, value loss, entropy loss and whole loss."""
        old: Any = map_tensors(lambda static: static[rows], self.rollout)
        old = Samples(*old[:2], *(column.flatten() for column in old[2:]))
        actions = (
            old.actions.long().flatten() if isinstance(self.action_space, spaces.Discrete) else old.actions.float()
        )
        values, log_probs, entropies = self.policy.evaluate_actions(old.observations, actions)
        advantages, entropies = old.advantages, -log_probs if entropies is None else entropies
        if self.normalize_advantage and len(rows) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        batch = Batch(observations=old.observations, actions=actions, advantage=advantages, returns=old.returns, **more)
        batch.add(old_log_prob=old.log_probs, old_value=old.values)
        batch.add(log_prob=log_probs, entropy=entropies, value=values.flatten())
        entropy_loss, policy_loss, value_loss = -entropies.mean(), self.policy_loss(batch), self.value_loss(batch)
        loss = policy_loss + self.ent_coef * entropy_loss + self.vf_coef * value_loss
        return batch, [policy_loss, value_loss, entropy_loss, loss]

    def _permutation(self, count: int) -> torch.Tensor:
        return torch.as_tensor(np.random.permutation(count), device=self.device)

    def _end_update(self, updates: int, **values: Any) -> None:
        self._n_updates += updates
        self.record(n_updates=self._n_updates, **values)
        if hasattr(self.policy, "log_std"):
            self.record(std=self.policy.log_std.detach().exp().mean())


class TorchA2C(TorchOnPolicy, A2C):
    def gradient_step(self, rows: torch.Tensor) -> torch.Tensor:
        _, (*parts, loss) = self._losses(rows)
        descend(self.policy.optimizer, loss, self.max_grad_norm)
        return metrics(parts)

    def train(self) -> None:
        rows = self._permutation(self._start_update())
        policy_loss, value_loss, entropy_loss = self.run_gradient_step(rows)
        self._end_update(1, policy_loss=policy_loss, value_loss=value_loss, entropy_loss=entropy_loss)


class TorchPPO(TorchOnPolicy, PPO):
    def gradient_step(self, rows: torch.Tensor, clip: torch.Tensor, clip_vf: Any = None) -> torch.Tensor:
        batch, (*parts, loss) = self._losses(rows, clip_range=clip, clip_range_vf=clip_vf)
        ratio = (log_ratio := batch.log_prob.detach() - batch.old_log_prob).exp()
        approx_kl, clip_fraction = (ratio - 1 - log_ratio).mean(), ((ratio - 1).abs() > clip).float().mean()
        if not self._is_too_far(approx_kl):
            descend(self.policy.optimizer, loss, self.max_grad_norm)
        return metrics([*parts, clip_fraction, loss, approx_kl])

    def _is_too_far(self, approx_kl: torch.Tensor) -> bool:
        """Returns whether the KL divergence is too far past `target_kl`. With a target, this waits for the device."""
        return self.target_kl is not None and bool(approx_kl > 1.5 * self.target_kl)

    def train(self: Any) -> None:
        count, schedules = self._start_update(), {"clip_range": self.clip_range, "clip_range_vf": self.clip_range_vf}
        clips = {name: float(each(self._current_progress_remaining)) for name, each in schedules.items() if each}
        on_device, epochs = torch.tensor([*clips.values()], device=self.device), list[list[torch.Tensor]]()
        for _ in range(self.n_epochs):
            epochs.append(steps := [])
            for rows in self._permutation(count).split(self.batch_size):
                steps.append(self.run_gradient_step(rows, *on_device))
                if self._is_too_far(steps[-1][-1]):
                    break
            if self._is_too_far(steps[-1][-1]):
                break
        means = torch.stack([step for epoch in epochs for step in epoch]).mean(0)
        names = "policy_gradient_loss", "value_loss", "entropy_loss", "clip_fraction"
        last = {"loss": steps[-1][-2], "approx_kl": torch.stack(steps)[:, -1].mean()}
        self._end_update(len(epochs), **dict(zip(names, means, strict=False)), **last, **clips)
