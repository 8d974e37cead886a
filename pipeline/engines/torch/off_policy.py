"""DQN (Mnih et al., 2015), SAC (Haarnoja et al., 2018) and TD3 (Fujimoto et al., 2018), as SB3 has them."""

from typing import Any

import torch
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import polyak_update

from pipeline.engines.torch.base import TorchAlgorithm, descend, metrics
from pipeline.methods import DQN, SAC, TD3, Batch


class TorchOffPolicy(TorchAlgorithm, OffPolicyAlgorithm):
    def _learn_from_sample(self: Any, batch_size: int) -> torch.Tensor:
        self._n_updates += 1
        return self.run_gradient_step(self.replay_buffer.sample(batch_size, env=self.get_vec_normalize_env()))

    def _batch(self, drawn: Any) -> Batch:
        discounts = getattr(drawn, "discounts", None)
        discounts = (1 - drawn.dones) * (self.gamma if discounts is None else discounts)
        batch = Batch(observations=drawn.observations, actions=drawn.actions, next_observations=drawn.next_observations)
        return batch.add(reward=drawn.rewards.flatten(), discount=discounts.flatten())

    def _fit_critics(self: Any, batch: Batch, next_actions: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            next_q = _by_critic(self.critic_target(batch.next_observations, next_actions))
            target = self.target(batch.add(next_actions=next_actions, next_q=next_q))
        loss = self.critic_loss(batch.add(target=target, q=_by_critic(self.critic(batch.observations, batch.actions))))
        descend(self.critic.optimizer, loss)
        return loss

    def _fit_actor(self: Any, batch: Batch, actions: torch.Tensor) -> torch.Tensor:
        policy_q = _by_critic(self.critic(batch.observations, actions))
        loss = self.actor_loss(batch.add(policy_actions=actions, policy_q=policy_q))
        descend(self.actor.optimizer, loss)
        return loss


class TorchDQN(TorchOffPolicy, DQN):
    def __init__(self, *arguments: Any, double_q: bool = False, **options: Any) -> None:
        self.double_q = double_q
        super().__init__(*arguments, **options)

    def _setup_model(self) -> None:
        super()._setup_model()
        self.policy.optimizer = self.fused(self.policy.optimizer)

    def gradient_step(self, drawn: Any) -> torch.Tensor:
        batch = self._batch(drawn).add(actions=drawn.actions.long().flatten())
        batch.add(next_online_q_values=torch.no_grad()(lambda: self.q_net(drawn.next_observations)))
        with torch.no_grad():
            target = self.target(batch.add(next_q_values=self.q_net_target(drawn.next_observations)))
        q_values = self.q_net(drawn.observations)
        q = q_values.gather(1, drawn.actions.long()).flatten()
        loss = self.critic_loss(batch.add(target=target, q_values=q_values, q=q))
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

    def gradient_step(self: Any, drawn: Any) -> torch.Tensor:
        if self.use_sde:
            self.actor.reset_noise()
        actions, log_probs = self.actor.action_log_prob(drawn.observations)
        log_probs, ent_coef_losses = log_probs.flatten(), []
        ent_coef = self.ent_coef_tensor if self.ent_coef_optimizer is None else self.log_ent_coef.detach().exp()
        if self.ent_coef_optimizer is not None:
            ent_coef_losses.append(-(self.log_ent_coef * (log_probs.detach() + self.target_entropy)).mean())
            descend(self.ent_coef_optimizer, ent_coef_losses[0])

        with torch.no_grad():
            next_actions, next_log_probs = self.actor.action_log_prob(drawn.next_observations)
        batch = self._batch(drawn).add(ent_coef=ent_coef.reshape(()), next_log_prob=next_log_probs.flatten())
        critic_loss = self._fit_critics(batch, next_actions)
        actor_loss = self._fit_actor(batch.add(log_prob=log_probs), actions)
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


class TorchTD3(TorchOffPolicy, TD3):
    def _setup_model(self) -> None:
        super()._setup_model()
        self.actor.optimizer = self.fused(self.actor.optimizer)
        self.critic.optimizer = self.fused(self.critic.optimizer)

    def gradient_step(self, drawn: Any) -> torch.Tensor:
        with torch.no_grad():
            noise = torch.empty_like(drawn.actions).normal_(0, self.target_policy_noise)
            noise = noise.clamp(-self.target_noise_clip, self.target_noise_clip)
            next_actions = (self.actor_target(drawn.next_observations) + noise).clamp(-1, 1)
        losses = [self._fit_critics(batch := self._batch(drawn), next_actions)]
        if self._n_updates % self.policy_delay == 0:
            losses.append(self._fit_actor(batch, self.actor(drawn.observations)))
            polyak_update(self.critic.parameters(), self.critic_target.parameters(), self.tau)
            polyak_update(self.actor.parameters(), self.actor_target.parameters(), self.tau)
            polyak_update(self.critic_batch_norm_stats, self.critic_batch_norm_stats_target, 1.0)
            polyak_update(self.actor_batch_norm_stats, self.actor_batch_norm_stats_target, 1.0)
        return metrics(losses)

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        self.policy.set_training_mode(True)
        self._update_learning_rate([self.actor.optimizer, self.critic.optimizer])
        steps = [self._learn_from_sample(batch_size) for _ in range(gradient_steps)]
        self.record(n_updates=self._n_updates, critic_loss=torch.stack([each[0] for each in steps]).mean())
        if actor_losses := [each[1] for each in steps if len(each) > 1]:
            self.record(actor_loss=torch.stack(actor_losses).mean())


def _by_critic(values: tuple[torch.Tensor, ...]) -> torch.Tensor:
    """Returns the critics' values, with a row for each critic."""
    return torch.stack(values)[..., 0]
