"""Vanilla policy gradient (Williams, 1992), with a learned baseline and GAE (Schulman et al., 2016) if wanted."""

from typing import Any

import torch
from stable_baselines3 import A2C
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import GymEnv, Schedule

from pipeline.algos.updates import record_update, whole_rollout


class VPG(OnPolicyAlgorithm):
    """One step of Adam on each rollout. Without `use_baseline`, an action's weight is the return that followed it."""

    policy_aliases = A2C.policy_aliases

    def __init__(
        self,
        policy: Any,
        env: GymEnv,
        learning_rate: float | Schedule = 3e-3,
        n_steps: int = 1024,
        gamma: float = 0.99,
        use_baseline: bool = True,
        gae_lambda: float = 0.97,
        normalize_advantage: bool = True,
        ent_coef: float = 0.0,
        vf_coef: float = 0.5,
        max_grad_norm: float = 10.0,
        workers: int = 1,
        **common: Any,  # policy_kwargs, seed, device and stats_window_size
    ) -> None:
        self.use_baseline, self.normalize_advantage, self.workers = use_baseline, normalize_advantage, workers
        super().__init__(
            policy,
            env,
            learning_rate=learning_rate,
            n_steps=n_steps,
            gamma=gamma,
            gae_lambda=gae_lambda if use_baseline else 1.0,
            ent_coef=ent_coef,
            vf_coef=vf_coef,
            max_grad_norm=max_grad_norm,
            use_sde=False,
            sde_sample_freq=-1,
            **common,
        )

    def _setup_model(self) -> None:
        super()._setup_model()
        if not self.use_baseline:  # a critic that says zero leaves the advantage equal to the return
            self.policy.value_net.register_forward_hook(_zero)

    def train(self) -> None:
        self._update_learning_rate(self.policy.optimizer)
        values, log_probs, entropy, advantages, returns = whole_rollout(self)

        losses = {"policy_loss": -(advantages * log_probs).mean(), "entropy_loss": -entropy}
        loss = losses["policy_loss"] + self.ent_coef * losses["entropy_loss"]
        if self.use_baseline:
            losses["value_loss"] = (returns - values).square().mean()
            loss += self.vf_coef * losses["value_loss"]

        self.policy.optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.policy.parameters(), self.max_grad_norm)
        self.policy.optimizer.step()
        record_update(self, losses)


def _zero(_layer: torch.nn.Module, _inputs: Any, values: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(values)
