"""The subclasses of SB3's on-policy algorithms that train with the compiled kernels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.distributions import BernoulliDistribution
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from pipeline.algos.vpg import VPG
from pipeline.engines.fused.base import FusedAlgorithm
from pipeline.engines.fused.jit import handle
from pipeline.engines.fused.networks.mlp import MLP
from pipeline.engines.fused.networks.optimiser import new_optimiser
from pipeline.engines.fused.networks.parameters import Layer, flatten, layers_of
from pipeline.engines.fused.on_policy import steps, update
from pipeline.engines.fused.on_policy.distributions import Network
from pipeline.engines.fused.on_policy.rollout import Collector
from pipeline.engines.samples import Samples
from pipeline.envs.actions import MixedSpace, choices
from pipeline.envs.spaces import Batch, unbatch


class FusedOnPolicy(FusedAlgorithm, OnPolicyAlgorithm):
    """The on-policy base class. It is also an `ActorCritic`, so it can train one policy of a multi-agent env."""

    _NOT_PICKLED = (*FusedAlgorithm._NOT_PICKLED, "network", "network_handle", "collector")
    samples: Samples | None = None
    collector_class = Collector

    def _setup_model(self) -> None:
        super()._setup_model()
        self.rollout_buffer = None  # type: ignore[assignment]
        size = len(self.network.actor.parameters)
        self.optimiser = new_optimiser(size, self.policy_kwargs, eps=1e-5)

    def _flatten(self) -> None:
        super()._flatten()
        policy, space, sizes = self.policy, self.action_space, choices(self.action_space)
        continuous = space.continuous if isinstance(space, MixedSpace) else 0 if sizes else math.prod(space.shape or ())
        self.mask_size, self.action_size = sum(sizes) * self._has_masks(), len(sizes) + continuous
        self.noise_size = policy.log_std.numel() if self.use_sde else sum(sizes) + continuous
        hidden = policy.mlp_extractor
        layers = layers_of(hidden.policy_net, policy.action_net), layers_of(hidden.value_net, policy.value_net)
        self.network = Network(
            **self._networks(layers, [policy.log_std] if continuous else []),
            mask_size=self.mask_size,
            choices=np.array(sizes, np.int64),
            continuous=continuous,
            is_bernoulli=isinstance(policy.action_dist, BernoulliDistribution),
            use_sde=self.use_sde,
        )
        self.network_handle = handle(self.network)

    def _networks(self, layers: Sequence[Sequence[Layer]], log_std: list[torch.Tensor]) -> dict[str, Any]:
        """Returns the first three fields of the `Network`, given the layers of the actor and of the critic."""
        parameters, tables = flatten(layers, *log_std)
        actor, critic = (MLP(parameters, table, self.policy.activation_fn is torch.nn.ReLU) for table in tables)
        return {"actor": actor, "critic": critic, "categories": self.columns.categories(self._has_masks())}

    def _has_masks(self) -> bool:
        return self.columns.has_masks

    def _setup_learn(self, *arguments: Any, **options: Any) -> Any:
        result = super()._setup_learn(*arguments, **options)
        self.collector = self.collector_class(self)
        return result

    def collect_rollouts(self, env: Any, callback: BaseCallback, *_: Any, **__: Any) -> bool:
        callback.on_rollout_start()
        self.samples = self.collector.collect(callback)
        if self.samples is None:
            return False
        callback.on_rollout_end()
        return True

    def draw_noise(self, size: tuple[int, ...]) -> np.ndarray:
        """Draws noise in the form that `distributions.sample` takes."""
        normals = self.noise_size if self.use_sde else self.network.continuous
        if not normals:
            return self.generator.gumbel(size=(*size, self.noise_size))
        noise = self.generator.normal(size=(*size, normals))
        if self.use_sde:
            return noise * np.exp(self.network.actor.parameters[:normals])
        return np.concatenate([self.generator.gumbel(size=(*size, self.noise_size - normals)), noise], axis=-1)

    def values_of_rows(self, rows: np.ndarray) -> np.ndarray:
        return steps.values_of(self.network_handle, rows)

    def reset_noise(self, rows: int) -> None:
        self._exploration_matrices = self.draw_noise((rows,))

    def sample_actions(self, observations: Batch) -> np.ndarray:
        return self.actions_for_rows(self.columns.rows(unbatch(observations)))

    def actions_for_rows(self, rows: np.ndarray) -> np.ndarray:
        noise = self._exploration_matrices if self.use_sde else self.draw_noise((len(rows),))
        actions = np.empty((len(rows), self.action_size), np.float32)
        steps.act(self.network_handle, rows, noise, actions)
        return actions

    def values_of(self, observations: Batch) -> np.ndarray:
        return self.values_of_rows(self.columns.rows(unbatch(observations)))

    def log_probs_of(self, observations: Batch, actions: np.ndarray) -> np.ndarray:
        return self.log_probs_of_rows(self.columns.rows(unbatch(observations)), actions)

    def log_probs_of_rows(self, rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return steps.log_probs_of(self.network_handle, rows, actions)

    def take(self, samples: Samples) -> None:
        self.samples = samples._replace(observations=self.columns.rows(samples.observations))

    def _update(self, objective: update.Objective, permutations: np.ndarray, batch_size: int) -> np.ndarray:
        assert self.samples is not None
        log, explained_variance = update.update(
            self.network_handle,
            self.optimiser,
            objective,
            self.samples,
            permutations,
            batch_size,
            self.current_learning_rate(),
        )
        self.samples = None
        self.record(explained_variance=explained_variance)
        if self.network.continuous:
            self.record(std=np.exp(self.network.actor.parameters[: self.network.actor.layers[0, 0]]).mean())
        return log

    def _policy_gradient_step(self, normalize_advantage: bool, vf_coef: float) -> list[float]:
        assert self.samples is not None
        count, never = len(self.samples.returns), math.inf
        weights, limits = (float(vf_coef), float(self.ent_coef)), (never, float(self.max_grad_norm))
        objective = update.Objective(False, normalize_advantage, never, never, *weights, *limits, self.hooks)
        (log,) = self._update(objective, np.arange(count)[None], count).tolist()
        self._n_updates += 1
        self.record(
            n_updates=self._n_updates, policy_loss=log[update.POLICY_LOSS], entropy_loss=log[update.ENTROPY_LOSS]
        )
        return log


class FusedA2C(FusedOnPolicy, A2C):
    def train(self) -> None:
        self.record(value_loss=self._policy_gradient_step(self.normalize_advantage, self.vf_coef)[update.VALUE_LOSS])


class FusedVPG(FusedOnPolicy, VPG):
    def values_of_rows(self, rows: np.ndarray) -> np.ndarray:
        return super().values_of_rows(rows) if self.use_baseline else np.zeros(len(rows), np.float32)

    def train(self) -> None:
        log = self._policy_gradient_step(self.normalize_advantage, self.vf_coef if self.use_baseline else 0)
        if self.use_baseline:
            self.record(value_loss=log[update.VALUE_LOSS])


class FusedProximal(FusedOnPolicy):
    """PPO's update, for SB3's class and sb3-contrib's."""

    def _permutation(self: Any) -> np.ndarray:
        return np.random.permutation(len(self.samples.returns))

    def train(self: Any) -> None:
        count = len(self.samples.returns)
        schedules = {"clip_range": self.clip_range, "clip_range_vf": self.clip_range_vf}
        clips = {name: float(each(self._current_progress_remaining)) for name, each in schedules.items() if each}
        objective = update.Objective(
            is_ppo=True,
            normalize_advantage=self.normalize_advantage,
            clip_range=clips["clip_range"],
            clip_range_vf=clips.get("clip_range_vf", math.inf),
            vf_coef=float(self.vf_coef),
            ent_coef=float(self.ent_coef),
            target_kl=float(self.target_kl or math.inf),
            max_grad_norm=float(self.max_grad_norm),
            hooks=self.hooks,
        )
        permutations = np.array([self._permutation() for _ in range(self.n_epochs)])
        log = self._update(objective, permutations, self.batch_size)
        per_epoch = -(-count // self.batch_size)
        epochs, means = -(-len(log) // per_epoch), log.mean(axis=0)
        self._n_updates += epochs
        self.record(
            n_updates=self._n_updates,
            policy_gradient_loss=means[update.POLICY_LOSS],
            value_loss=means[update.VALUE_LOSS],
            entropy_loss=means[update.ENTROPY_LOSS],
            clip_fraction=means[update.CLIP_FRACTION],
            approx_kl=log[(epochs - 1) * per_epoch :, update.APPROX_KL].mean(),
            loss=log[-1, update.LOSS],
            **clips,
        )


class FusedPPO(FusedProximal, PPO):
    pass
