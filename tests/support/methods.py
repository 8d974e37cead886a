"""Subclasses of `pipeline.methods`, as users write them."""

from typing import ClassVar, Literal

import stable_baselines3 as sb3
import torch
from torch.nn.functional import huber_loss

from pipeline.methods import A2C, DQN, PPO, SAC, TD3

METHODS = "tests.support.methods"


class RestatedPPO(PPO):
    def policy_loss(self, batch):
        ratio = (batch.log_prob - batch.old_log_prob).exp()
        clipped = ratio.clamp(1 - batch.clip_range, 1 + batch.clip_range)
        return torch.max(-batch.advantage * ratio, -batch.advantage * clipped).mean()

    def value_loss(self, batch):
        return (batch.value - batch.returns).square().mean()


class RestatedA2C(A2C):
    def policy_loss(self, batch):
        return -(batch.log_prob * batch.advantage).mean()

    def value_loss(self, batch):
        return (batch.value - batch.returns).square().mean()


class RestatedSAC(SAC):
    def target(self, batch):
        return batch.reward + batch.discount * (batch.next_q.amin(0) - batch.ent_coef * batch.next_log_prob)

    def critic_loss(self, batch):
        return 0.5 * (batch.q - batch.target).square().mean(1).sum()

    def actor_loss(self, batch):
        return (batch.ent_coef * batch.log_prob - batch.policy_q.amin(0)).mean()


class RestatedTD3(TD3):
    def target(self, batch):
        return batch.reward + batch.discount * batch.next_q.amin(0)

    def critic_loss(self, batch):
        return (batch.q - batch.target).square().mean(1).sum()

    def actor_loss(self, batch):
        return -batch.policy_q[0].mean()


class RestatedDQN(DQN):
    def target(self, batch):
        best = (batch.next_online_q_values if self.double_q else batch.next_q_values).argmax(1)
        return batch.reward + batch.discount * batch.next_q_values[torch.arange(len(best)), best]

    def critic_loss(self, batch):
        return huber_loss(batch.q, batch.target)


class ThroughTorchPPO(PPO):
    """It restates the losses from the torch networks, and not from the batch's outputs."""

    def policy_loss(self, batch):
        batch.log_prob = self.policy.evaluate_actions(batch.observations, batch.actions)[1]
        return super().policy_loss(batch)

    def value_loss(self, batch):
        return (self.policy.predict_values(batch.observations).flatten() - batch.returns).square().mean()


class ThroughTorchTD3(TD3):
    def critic_loss(self, batch):
        return sum((q.flatten() - batch.target).square().mean() for q in self.critic(batch.observations, batch.actions))

    def actor_loss(self, batch):
        return -self.critic.q1_forward(batch.observations, batch.policy_actions).mean()


class ThroughTorchDQN(DQN):
    def critic_loss(self, batch):
        return huber_loss(self.q_net(batch.observations).gather(1, batch.actions[:, None])[:, 0], batch.target)


class EntropyInLoss(PPO):
    """With ent_coef=0, it is PPO with ent_coef=0.1."""

    def policy_loss(self, batch):
        return super().policy_loss(batch) - 0.1 * batch.entropy.mean()


class HalfGamma(TD3):
    def target(self, batch):
        return batch.reward + 0.5 * batch.discount * batch.next_q.amin(0)


class SPO(PPO):
    epsilon: float = 0.2
    power: int = 2
    kind: Literal["plain", "abs"] = "abs"
    vf_coef = 0.25
    title: ClassVar[str] = "no argument"

    def policy_loss(self, batch):
        ratio = (batch.log_prob - batch.old_log_prob).exp()
        self.logger.record("spo/ratio", ratio.mean())
        penalty = batch.advantage.abs() * (ratio - 1) ** self.power / (2 * self.epsilon)
        return -(ratio * batch.advantage - penalty).mean()


class Resetting(RestatedSAC):
    every: int = 3
    _updates = 0

    def after_update(self):
        self._updates += 1
        if self._updates % self.every == 0:
            self.actor.mu.reset_parameters()
            self.reset_optimizers()


class Assigning(PPO):
    def after_update(self):
        self.policy.action_net.bias.data = torch.tensor([-50.0, 50.0])


class Replacing(PPO):
    def after_update(self):
        self.policy.action_net = torch.nn.Linear(8, 2)


class Raising(PPO):
    def value_loss(self, batch):
        return batch.values.mean()


class Unreduced(PPO):
    def policy_loss(self, batch):
        return -batch.log_prob * batch.advantage


class Detached(PPO):
    def policy_loss(self, batch):
        return -(batch.old_log_prob * batch.advantage).mean()


class Dividing(A2C):
    def policy_loss(self, batch):
        return batch.log_prob.mean() / 0


class Column(SAC):
    def target(self, batch):
        return super().target(batch)[:, None]


class Number(DQN):
    def critic_loss(self, batch):
        return super().critic_loss(batch).item()


class WrongHook(PPO):
    def actor_loss(self, batch):
        return batch.log_prob.mean()


class OwnTrain(DQN):
    def _sample_action(self, *arguments):
        return super()._sample_action(*arguments)


class Classy(PPO):
    policy_kwargs = {"activation_fn": torch.nn.ReLU}


class NoDefault(PPO):
    beta: float


class Clashing(PPO):
    network: str = "wide"


class Plain(sb3.PPO):
    def __init__(self, *arguments, beta=1.0, **options):
        super().__init__(*arguments, **options)
