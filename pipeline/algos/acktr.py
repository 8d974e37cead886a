"""Actor-critic using Kronecker-factored trust regions (Wu et al., 2017), for MLPs."""

from typing import Any

import torch
from stable_baselines3 import A2C
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from torch import nn

from pipeline.algos.kfac import KFAC
from pipeline.algos.updates import record_update, whole_rollout
from pipeline.errors import InputError

_LOG_STD_FISHER = 2.0  # of a Gaussian, whatever its mean and variance


class ACKTR(OnPolicyAlgorithm):
    """A2C's gradient, made natural. The actor and the critic each stay within a KL divergence of `kfac_clip`.

    `learning_rate` is the largest step, taken where the trust region allows it.
    """

    policy_aliases = A2C.policy_aliases

    def __init__(
        self,
        policy: Any,
        env: GymEnv,
        learning_rate: float | Schedule = 0.25,
        n_steps: int = 20,
        gamma: float = 0.99,
        gae_lambda: float = 1.0,
        normalize_advantage: bool = False,
        ent_coef: float = 0.01,
        kfac_clip: float = 0.001,
        kfac_damping: float = 0.01,
        kfac_decay: float = 0.95,
        kfac_momentum: float = 0.9,
        kfac_update: int = 10,
        **common: Any,  # policy_kwargs, seed, device and stats_window_size
    ) -> None:
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            n_steps=n_steps,
            gamma=gamma,
            gae_lambda=gae_lambda,
            ent_coef=ent_coef,
            vf_coef=1.0,
            max_grad_norm=float("inf"),
            use_sde=False,
            sde_sample_freq=-1,
            **common,
        )
        self.normalize_advantage = normalize_advantage
        settings: dict[str, Any] = {"radius": kfac_clip, "damping": kfac_damping, "decay": kfac_decay}
        settings |= {"momentum": kfac_momentum, "refresh_every": kfac_update}
        actor, critic = _linear_layers(self.policy)
        std = {self.policy.log_std: _LOG_STD_FISHER} if hasattr(self.policy, "log_std") else {}
        self.actor_kfac, self.critic_kfac = KFAC(actor, std, **settings), KFAC(critic, {}, **settings)

    def train(self) -> None:
        with self.actor_kfac.watching(), self.critic_kfac.watching():
            values, log_probs, entropy, advantages, returns = whole_rollout(self)

        # The critic counts as a Gaussian around its value. With its error as the std, the rewards' scale drops out.
        value_loss = (returns - values).square().mean()
        std = value_loss.detach().sqrt().clamp(min=1e-3)
        drawn = values.detach() + std * torch.randn_like(values)
        self.actor_kfac.track(log_probs)  # the rollout's actions were drawn from this very policy
        self.critic_kfac.track(-((drawn - values) / std).square() / 2)

        policy_loss = -(advantages * log_probs).mean()
        self.policy.zero_grad()
        (policy_loss - self.ent_coef * entropy + value_loss / (2 * std**2)).backward()
        rate = self.lr_schedule(self._current_progress_remaining)
        sizes = {"step_size": self.actor_kfac.step(rate), "value_step_size": self.critic_kfac.step(rate)}

        losses = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy_loss": -entropy}
        record_update(self, {**losses, **sizes, "learning_rate": rate})


def _linear_layers(policy: Any) -> tuple[list[nn.Linear], list[nn.Linear]]:
    """Returns the linear layers of the actor, and of the critic."""
    hidden = policy.mlp_extractor
    networks = nn.Sequential(hidden.policy_net, policy.action_net), nn.Sequential(hidden.value_net, policy.value_net)
    actor, critic = ([layer for layer in each.modules() if isinstance(layer, nn.Linear)] for each in networks)
    covered = set(nn.Sequential(*actor, *critic).parameters())
    if others := [name for name, each in policy.named_parameters() if each not in covered and name != "log_std"]:
        fix = "Use algo.policy=MlpPolicy with no feature extractor, or another algorithm."
        raise InputError.of("algo", f"acktr trains plain MLPs, and this network has {others[0]}. {fix}")
    return actor, critic
