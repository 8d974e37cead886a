"""Keeps a cloned policy as it is for the first updates, which would follow a critic that does not know it yet."""

import torch
from stable_baselines3.common.callbacks import BaseCallback

from pipeline.agent.policy import acting_parameters


class CriticWarmUp(BaseCallback):
    """Undoes what updates do to the actor, for the rollouts that start within that many steps of learning."""

    needs_every_step = False

    def __init__(self, steps: int) -> None:
        super().__init__()
        self._steps, self._clone = steps, list[torch.Tensor]()

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        self._on_training_end()
        if self._steps and self.model.num_timesteps < self._steps + getattr(self.model, "learning_starts", 0):
            self._clone = [each.detach().clone() for each in acting_parameters(self.model.policy)]

    def _on_training_end(self) -> None:
        for own, cloned in zip(acting_parameters(self.model.policy) if self._clone else (), self._clone, strict=True):
            own.data.copy_(cloned)
        self._clone = []
