"""Methods with a loss of their own, as a researcher would write them."""

import torch
from torch.nn.functional import huber_loss

from pipeline.methods import PPO, SAC, Batch


class SPO(PPO):
    epsilon: float = 0.2

    def policy_loss(self, batch: Batch) -> torch.Tensor:
        ratio = (batch.log_prob - batch.old_log_prob).exp()
        self.logger.record("spo/ratio", ratio.mean())
        return -(ratio * batch.advantage - batch.advantage.abs() * (ratio - 1) ** 2 / (2 * self.epsilon)).mean()


class HuberSAC(SAC):
    def critic_loss(self, batch: Batch) -> torch.Tensor:
        return huber_loss(batch.q, batch.target.expand_as(batch.q), delta=10.0)


class MeanSAC(SAC):
    def actor_loss(self, batch: Batch) -> torch.Tensor:
        return (batch.ent_coef * batch.log_prob - batch.policy_q.mean(0)).mean()
