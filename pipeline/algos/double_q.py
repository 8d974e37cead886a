"""Double Q-learning (van Hasselt et al., 2016) in plain torch, for SB3's DQN and sb3-contrib's QR-DQN."""

from typing import Any

import torch
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from torch.nn.functional import smooth_l1_loss

from pipeline import stats


class DoubleQ(OffPolicyAlgorithm):
    """A mixin. The online network chooses the next action, and the target network values it."""

    def __init__(self, *arguments: Any, double_q: bool, **options: Any) -> None:
        self.double_q = double_q
        super().__init__(*arguments, **options)

    def train(self: Any, gradient_steps: int, batch_size: int = 100) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(optimizer := self.policy.optimizer)
        losses = []
        for _ in range(gradient_steps):
            loss = self.loss(self.replay_buffer.sample(batch_size, env=self.get_vec_normalize_env()))
            optimizer.zero_grad()
            loss.backward()
            if self.max_grad_norm is not None:
                torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
            optimizer.step()
            losses.append(loss.item())
        self._n_updates += gradient_steps
        self.logger.record("train/n_updates", self._n_updates)
        self.logger.record("train/loss", stats.mean(losses))

    def loss(self: Any, batch: Any) -> torch.Tensor:
        has_quantiles = hasattr(self, "quantile_net")
        online = self.quantile_net if has_quantiles else self.q_net
        target = self.quantile_net_target if has_quantiles else self.q_net_target
        with torch.no_grad():
            greedy = self.policy(batch.next_observations)
            discounts = (1 - batch.dones) * (self.gamma if batch.discounts is None else batch.discounts)
            targets = batch.rewards + discounts * _of_actions(target(batch.next_observations), greedy)
        values = _of_actions(online(batch.observations), batch.actions.long().ravel())
        if not has_quantiles:
            return smooth_l1_loss(values, targets)
        from sb3_contrib.common.utils import quantile_huber_loss  # which a job of DQN need not import

        return quantile_huber_loss(values, targets, sum_over_quantiles=True)


def _of_actions(values: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
    """Returns each row's quantiles of its action. DQN's value counts as one quantile."""
    return values.reshape(len(values), -1, values.shape[-1])[torch.arange(len(values)), :, actions]
