"""The algorithms that learn from demonstrations alone. `OfflineTrainer` trains them."""

from typing import Any

import torch
from stable_baselines3 import A2C
from torch.nn.functional import mse_loss

from pipeline.methods import TD3, Batch


class BC(A2C):
    """Behaviour cloning. It has A2C's policy, which can act in any space, and never trains that policy's critic."""

    def __init__(self, *arguments: Any, batch_size: int = 256, **options: Any) -> None:
        super().__init__(*arguments, **{"use_rms_prop": False, **options})
        self.batch_size = batch_size


class TD3BC(TD3):
    """TD3+BC (Fujimoto and Gu, 2021). With a higher `alpha`, the critic counts for more beside the demonstrations."""

    alpha: float = 2.5

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **{"buffer_size": 1, **options})  # it adds nothing to its own buffer

    def actor_loss(self, batch: Batch) -> torch.Tensor:
        q = batch.policy_q[0]
        return mse_loss(batch.policy_actions, batch.actions) - self.alpha * q.mean() / (q.abs().mean().detach() + 1e-8)
