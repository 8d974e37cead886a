"""The subclasses of sb3-contrib's algorithms. They are apart so that other jobs need not import it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from sb3_contrib import QRDQN, TQC, CrossQ, MaskablePPO

from pipeline.engines.fused.networks.mlp import MLP
from pipeline.engines.fused.networks.parameters import Layer, ensemble_of, layers_of, move_into
from pipeline.engines.fused.networks.renorm_mlp import RenormMLP
from pipeline.engines.fused.off_policy import crossq
from pipeline.engines.fused.off_policy.models import FusedQLearning, FusedSoftActorCritic
from pipeline.engines.fused.on_policy.models import FusedProximal


class FusedMaskablePPO(FusedProximal, MaskablePPO):
    def _has_masks(self) -> bool:
        return True


class FusedTQC(FusedSoftActorCritic, TQC):
    has_quantiles = maximizes_mean = True

    def _kept_targets(self) -> int:
        return self.critic.quantiles_total - self.top_quantiles_to_drop_per_net * self.critic.n_critics


class FusedQRDQN(FusedQLearning, QRDQN):
    loss_scale = 1.0

    def _q_networks(self) -> Sequence[torch.nn.Module]:
        return self.quantile_net, self.quantile_net_target


class FusedCrossQ(FusedSoftActorCritic, CrossQ):
    def _optimiser_defaults(self) -> dict[str, Any]:
        return {"betas": (0.5, 0.999)}

    def _actor_network(self, mlp: MLP, layers: Sequence[Layer]) -> RenormMLP:
        alone = _with_running_statistics(mlp, [layers])
        return alone._replace(running=alone.running[0], steps=alone.steps[0])

    def _ensembles(self) -> Sequence[RenormMLP]:
        networks = [layers_of(network) for network in self.critic.q_networks]
        return [_with_running_statistics(ensemble_of(self.policy, self.critic), networks)] * 2  # it has no targets

    def _update(self, step: int, learning_rate: float, updates_actor: bool) -> tuple[float, float, float, float]:
        return crossq.update(self.learning, learning_rate, float(self.target_entropy), updates_actor)


def _with_running_statistics(mlp: MLP, networks: Sequence[Sequence[Layer]]) -> RenormMLP:
    shape, first = (len(networks), len(networks[0])), networks[0][0].norm
    running, steps = np.zeros((*shape, 2, mlp.layers[..., 1].max()), np.float32), np.zeros(shape, np.int64)
    for index, depth in np.ndindex(shape):
        norm = networks[index][depth].norm
        move_into(norm.ra_mean, running[index, depth, 0, : norm.num_features])
        move_into(norm.ra_var, running[index, depth, 1, : norm.num_features])
        move_into(norm.steps, steps[index, depth, ...])
    return RenormMLP(*mlp, running, steps, float(first.momentum), float(first.eps), int(first.warmup_steps), False)
