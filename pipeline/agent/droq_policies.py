"""SAC's policies, with DroQ's critics. Stored agents name this module."""

from typing import Any

from stable_baselines3.common.policies import ContinuousCritic
from stable_baselines3.sac import policies
from torch import nn


class DroQPolicy(policies.SACPolicy):
    """SAC's policy, with dropout and layer normalisation before the activation of each hidden layer of a critic."""

    def __init__(self, *arguments: Any, dropout_rate: float = 0.01, **kwargs: Any) -> None:
        self.dropout_rate = dropout_rate
        super().__init__(*arguments, **kwargs)

    def make_critic(self, features_extractor: Any = None) -> ContinuousCritic:
        critic = super().make_critic(features_extractor)
        network: Any
        for network in critic.q_networks:
            for index in range(len(network) - 2, 0, -2):
                network.insert(index, nn.LayerNorm(network[index - 1].out_features))
                network.insert(index, nn.Dropout(self.dropout_rate))
        return critic.to(self.device)


class CnnPolicy(DroQPolicy, policies.CnnPolicy):
    pass


class MultiInputPolicy(DroQPolicy, policies.MultiInputPolicy):
    pass
