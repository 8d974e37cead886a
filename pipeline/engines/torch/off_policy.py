"""DQN (Mnih et al., 2015) and SAC (Haarnoja et al., 2018), as SB3 has them."""

from typing import Any

import torch
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import polyak_update
from torch.nn.functional import mse_loss, smooth_l1_loss

from pipeline.engines.torch.base import TorchAlgorithm, descend, metrics


class TorchOffPolicy(TorchAlgorithm, OffPolicyAlgorithm):
    def _learn_from_sample(self: Any, batch_size: int) -> torch.Tensor:
        self._n_updates += 1
        return self.run_gradient_step(self.replay_buffer.sample(batch_size, env=self.get_vec_normalize_env()))

    def _targets(self, batch: Any, next_values: torch.Tensor) -> torch.Tensor:
        discounts = getattr(batch, "discounts", None)
        return batch.rewards + (1 - batch.dones) * (self.gamma if discounts is None else discounts) * next_values


class TorchDQN(TorchOffPolicy, DQN):
    double_q = False

    def __init__(self, *arguments: Any, double_q: bool = False, **options: Any) -> None:
        self.double_q = double_q
        super().__init__(*arguments, **options)

    def _setup_model(self) -> None:
        super()._setup_model()
        self.policy.optimizer = self.fused(self.policy.optimizer)

    def gradient_step(self, batch: Any) -> torch.Tensor:
        with torch.no_grad():
            next_values = self.q_net_target(batch.next_observations)
            choosing = self.q_net(batch.next_observations) if self.double_q else next_values
            targets = self._targets(batch, next_values.gather(1, choosing.argmax(1, keepdim=True)))
        loss = smooth_l1_loss(self.q_net(batch.observations).gather(1, batch.actions.long()), targets)
        descend(self.policy.optimizer, loss, self.max_grad_norm)
        return loss.detach()

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate(self.policy.optimizer)
        losses = [self._learn_from_sample(batch_size) for _ in range(gradient_steps)]
        self.record(n_updates=self._n_updates, loss=torch.stack(losses).mean())


class TorchSAC(TorchOffPolicy, SAC):
    def _setup_model(self) -> None:
        super()._setup_model()
        self.actor.optimizer = self.fused(self.actor.optimizer)
        self.critic.optimizer = self.fused(self.critic.optimizer)
        if self.ent_coef_optimizer is not None:
            self.ent_coef_optimizer = self.fused(self.ent_coef_optimizer)

    def gradient_step(self: Any, batch: Any) -> torch.Tensor:
        if self.use_sde:
            self.actor.reset_noise()
        actions, log_probs = self.actor.action_log_prob(batch.observations)
        log_probs, ent_coef_losses = log_probs.reshape(-1, 1), []
        ent_coef = self.ent_coef_tensor if self.ent_coef_optimizer is None else self.log_ent_coef.detach().exp()
        if self.ent_coef_optimizer is not None:
            ent_coef_losses.append(-(self.log_ent_coef * (log_probs.detach() + self.target_entropy)).mean())
            descend(self.ent_coef_optimizer, ent_coef_losses[0])

        with torch.no_grad():
            next_actions, next_log_probs = self.actor.action_log_prob(batch.next_observations)
            next_values = _least(self.critic_target(batch.next_observations, next_actions))
            targets = self._targets(batch, next_values - ent_coef * next_log_probs.reshape(-1, 1))
        critic_loss: Any = 0.5 * sum(mse_loss(each, targets) for each in self.critic(batch.observations, batch.actions))
        descend(self.critic.optimizer, critic_loss)

        actor_loss = (ent_coef * log_probs - _least(self.critic(batch.observations, actions))).mean()
        descend(self.actor.optimizer, actor_loss)
        return metrics([ent_coef, critic_loss, actor_loss, *ent_coef_losses])

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        self.policy.set_training_mode(True)
        optimizers = self.actor.optimizer, self.critic.optimizer, self.ent_coef_optimizer
        self._update_learning_rate([each for each in optimizers if each is not None])
        steps = []
        for step in range(gradient_steps):
            steps.append(self._learn_from_sample(batch_size))
            if step % self.target_update_interval == 0:
                polyak_update(self.critic.parameters(), self.critic_target.parameters(), self.tau)
                polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)
        names = "ent_coef", "critic_loss", "actor_loss", "ent_coef_loss"
        self.record(n_updates=self._n_updates, **dict(zip(names, torch.stack(steps).mean(0), strict=False)))


def _least(values: tuple[torch.Tensor, ...]) -> torch.Tensor:
    return torch.cat(values, 1).min(1, keepdim=True).values
