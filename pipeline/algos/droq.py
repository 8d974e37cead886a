"""DroQ (Hiraoka et al., 2022): SAC with many updates for each env step, of critics that have dropout."""

from collections import defaultdict
from typing import Any, ClassVar

import torch
from stable_baselines3 import SAC
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import polyak_update

from pipeline import stats
from pipeline.agent import droq_policies


class DroQ(SAC):
    """The actor and the entropy coefficient take one step for each `policy_delay` of the critics'."""

    policy_aliases: ClassVar = {
        "MlpPolicy": droq_policies.DroQPolicy,
        "CnnPolicy": droq_policies.CnnPolicy,
        "MultiInputPolicy": droq_policies.MultiInputPolicy,
    }

    def __init__(
        self, policy: Any, env: GymEnv, gradient_steps: int = 20, policy_delay: int = 20, **arguments: Any
    ) -> None:
        self.policy_delay = policy_delay
        super().__init__(policy, env, gradient_steps=gradient_steps, **arguments)

    def train(self, gradient_steps: int, batch_size: int = 64) -> None:
        self.policy.set_training_mode(True)
        self.critic_target.set_training_mode(True)  # for its dropout
        optimizers = [self.actor.optimizer, self.critic.optimizer, self.ent_coef_optimizer]
        self._update_learning_rate([each for each in optimizers if each])
        measures: dict[str, list[float]] = defaultdict(list)
        for step in range(gradient_steps):
            self._n_updates += 1
            for name, value in self._gradient_step(batch_size).items():
                measures[name].append(value.item())
            if step % self.target_update_interval == 0:
                polyak_update(self.critic.parameters(), self.critic_target.parameters(), self.tau)
                polyak_update(self.batch_norm_stats, self.batch_norm_stats_target, 1.0)
        self.logger.record("train/n_updates", self._n_updates)
        for name, values in measures.items():
            self.logger.record(f"train/{name}", stats.mean(values))

    def _gradient_step(self: Any, batch_size: int) -> dict[str, torch.Tensor]:
        batch = self.replay_buffer.sample(batch_size, env=self.get_vec_normalize_env())
        ent_coef = self.log_ent_coef.detach().exp() if self.ent_coef_optimizer else self.ent_coef_tensor
        if self.use_sde:
            self.actor.reset_noise()
        drawn = self.actor.action_log_prob(batch.observations) if self._n_updates % self.policy_delay == 0 else None

        with torch.no_grad():
            next_actions, next_log_probs = self.actor.action_log_prob(batch.next_observations)
            next_values = torch.cat(self.critic_target(batch.next_observations, next_actions), dim=1).amin(dim=1)
            discounts = (1 - batch.dones) * (self.gamma if batch.discounts is None else batch.discounts)
            targets = batch.rewards + discounts * (next_values - ent_coef * next_log_probs)[:, None]
        errors = [(values - targets).square().mean() for values in self.critic(batch.observations, batch.actions)]
        measures = {
            "ent_coef": ent_coef,
            "critic_loss": _minimize(0.5 * torch.stack(errors).sum(), self.critic.optimizer),
        }

        if drawn:
            actions, log_probs = drawn
            value = torch.cat(self.critic(batch.observations, actions), dim=1).mean()  # where SAC takes the least
            measures["actor_loss"] = _minimize(ent_coef * log_probs.mean() - value, self.actor.optimizer)
            if self.ent_coef_optimizer:
                loss = -self.log_ent_coef * (log_probs.detach().mean() + self.target_entropy)
                measures["ent_coef_loss"] = _minimize(loss, self.ent_coef_optimizer)
        return measures


def _minimize(loss: torch.Tensor, optimizer: torch.optim.Optimizer) -> torch.Tensor:
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss
