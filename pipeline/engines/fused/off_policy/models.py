"""The subclasses of SB3's off-policy algorithms that train with the compiled kernels."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from stable_baselines3 import DDPG, DQN, SAC, TD3

from pipeline.algos.droq import DroQ
from pipeline.engines.fused.jit import f32
from pipeline.engines.fused.networks.dropout_mlp import DropoutMLP
from pipeline.engines.fused.networks.mlp import MLP
from pipeline.engines.fused.networks.optimiser import new_optimiser, polyak_update
from pipeline.engines.fused.networks.parameters import Layer, ensemble_of, layers_of, mlp_of
from pipeline.engines.fused.off_policy import dqn, sac, td3
from pipeline.engines.fused.off_policy.base import FusedContinuous, FusedOffPolicy
from pipeline.engines.fused.off_policy.critics import Critics
from pipeline.engines.fused.off_policy.squashed_gaussian import Actor
from pipeline.spec.traits import DQN_EXTENSIONS


class FusedSoftActorCritic(FusedContinuous):
    """SAC's update, for SB3's class and those that build on it."""

    has_quantiles = maximizes_mean = False
    policy_delay = 1
    ent_coef: str | float

    def _setup_model(self: Any) -> None:
        given, self.ent_coef = self.ent_coef, 1.0  # or SB3 would make a torch optimiser for it
        self.learns_ent_coef = str(given).startswith("auto")
        first = float(given.partition("_")[2] or 1) if self.learns_ent_coef else float(given)
        self.ent_coef_parameter = np.array([math.log(first) if first else -math.inf], f32)
        self.ent_coef_optimiser = new_optimiser(1, {})
        super()._setup_model()
        self.ent_coef = given

    def _flatten(self: Any) -> None:
        super()._flatten()
        actor, width = self.actor, math.prod(self.action_space.shape)
        *hidden, last = layers = layers_of(actor.latent_pi, actor.mu)
        if not self.use_sde:
            layers = [*hidden, last._replace(heads=[*last.heads, actor.log_std])]
        mlp = mlp_of(self.policy, layers, *[actor.log_std] * self.use_sde)
        log_std, (online, target) = mlp.parameters[: mlp.layers[0, 0]].reshape(-1, width), self._ensembles()
        self.networks = sac.Networks(
            categories=self.columns.categories(False),
            actor=Actor(self._actor_network(mlp, layers), log_std, float(actor.clip_mean or math.inf)),
            actor_optimiser=self.optimiser_for("actor", mlp.parameters),
            critics=Critics(
                online, target, self.has_quantiles, self.optimiser_for("critic", online.parameters), self.hooks
            ),
            kept_targets=self._kept_targets(),
            maximizes_mean=self.maximizes_mean,
            log_ent_coef=self.ent_coef_parameter,
            ent_coef_optimiser=self.ent_coef_optimiser,
            learns_ent_coef=self.learns_ent_coef,
            exploration_noise=np.zeros((self.n_envs, *log_std.shape), f32),
        )

    def _actor_network(self, mlp: MLP, layers: Sequence[Layer]) -> Any:
        return mlp

    def _ensembles(self: Any) -> Sequence[Any]:
        """Returns the ensemble of critics, and that of their targets."""
        return [ensemble_of(self.policy, critic) for critic in (self.critic, self.critic_target)]

    def _kept_targets(self) -> int:
        return 1

    def _act(self, is_warming_up: bool, step: int) -> np.ndarray:
        if self.use_sde and (step == 0 or (self.sde_sample_freq > 0 and step % self.sde_sample_freq == 0)):
            self.generator.standard_normal(dtype=f32, out=self.networks.exploration_noise)
        return super()._act(is_warming_up, step)

    def _sample_actions(self) -> bool:
        return sac.act(self.acting)

    def _update(self: Any, step: int, learning_rate: float, updates_actor: bool) -> tuple[float, float, float, float]:
        tau = float(self.tau) if step % self.target_update_interval == 0 else 0.0
        return sac.update(self.learning, learning_rate, float(self.target_entropy), tau, updates_actor)

    def train(self, gradient_steps: int, batch_size: int = 0) -> None:
        rate, every, with_actor = self.current_learning_rate(), [], []
        for step in range(gradient_steps):
            self._n_updates += 1
            self.replay.sample()
            updates_actor = self._n_updates % self.policy_delay == 0
            every.append(self._update(step, rate, updates_actor))
            with_actor += every[-1:] * updates_actor
        self.record(n_updates=self._n_updates, ent_coef=_mean(every, 0), critic_loss=_mean(every, 1))
        if with_actor:
            self.record(actor_loss=_mean(with_actor, 2))
            if self.learns_ent_coef:
                self.record(ent_coef_loss=_mean(with_actor, 3))


class FusedSAC(FusedSoftActorCritic, SAC):
    pass


class FusedDroQ(FusedSoftActorCritic, DroQ):
    maximizes_mean = True

    def _ensembles(self: Any) -> Sequence[Any]:
        added = float(self.policy.dropout_rate), self.generator
        return [DropoutMLP._make((*each, *added)) for each in super()._ensembles()]


class FusedTD3(FusedContinuous, TD3):
    def _flatten(self) -> None:
        super()._flatten()
        actor, target = (mlp_of(self.policy, layers_of(each.mu)) for each in (self.actor, self.actor_target))
        online, target_critics = (ensemble_of(self.policy, each) for each in (self.critic, self.critic_target))
        critics = Critics(online, target_critics, False, self.optimiser_for("critic", online.parameters), self.hooks)
        optimiser = self.optimiser_for("actor", actor.parameters)
        self.networks = td3.Networks(self.columns.categories(False), actor, target, optimiser, critics)

    def _sample_actions(self) -> bool:
        return td3.act(self.acting)

    def train(self, gradient_steps: int, batch_size: int = 0) -> None:
        rate, tau, every, with_actor = self.current_learning_rate(), float(self.tau), [], []
        noise, noise_clip = float(self.target_policy_noise), float(self.target_noise_clip)
        for _ in range(gradient_steps):
            self._n_updates += 1
            self.replay.sample()
            updates_actor = self._n_updates % self.policy_delay == 0
            every.append(td3.update(self.learning, rate, noise, noise_clip, tau, updates_actor))
            with_actor += every[-1:] * updates_actor
        self.record(n_updates=self._n_updates, critic_loss=_mean(every, 1))
        if with_actor:
            self.record(actor_loss=_mean(with_actor, 0))


class FusedDDPG(FusedTD3, DDPG):
    pass


class FusedQLearning(FusedOffPolicy):
    """DQN's update, for SB3's class and sb3-contrib's QR-DQN."""

    double_q = ez_greedy = False
    prioritized_replay_alpha = DQN_EXTENSIONS["prioritized_replay_alpha"]
    prioritized_replay_beta = DQN_EXTENSIONS["prioritized_replay_beta"]
    needs_final_masks = True
    loss_scale = 2.0  # DQN's Huber loss is twice the quantile loss of a lone median

    def __init__(self, *arguments: Any, **options: Any) -> None:
        vars(self).update({name: options.pop(name) for name in DQN_EXTENSIONS.keys() & options.keys()})
        super().__init__(*arguments, **options)

    def _q_networks(self: Any) -> Sequence[torch.nn.Module]:
        """Returns the online network and the target network."""
        return self.q_net, self.q_net_target

    def _flatten(self: Any) -> None:
        super()._flatten()
        online, target = (mlp_of(self.policy, layers_of(each)) for each in self._q_networks())
        self.mask_size = self.columns.mask_size
        self.networks = dqn.Networks(
            categories=self.columns.categories(self.columns.has_masks),
            online=online,
            target=target,
            optimiser=self.optimiser_for("q_net", online.parameters),
            n_actions=int(self.action_space.n),
            loss_scale=self.loss_scale,
            double_q=self.double_q,
            is_dueling=getattr(self.policy, "is_dueling", False),
            ez_greedy=self.ez_greedy,
            repeats=vars(self).setdefault("repeats", np.zeros((self.n_envs, 2), np.int64)),  # pickled with the model
            hooks=self.hooks,
        )

    def _observed(self) -> tuple[np.ndarray, ...]:
        state = self.flat_envs.state
        state.masks[...] = state.observations[:, self.columns.width :]  # until the first step, only these have them
        return state.observations, state.masks

    def _act(self: Any, is_warming_up: bool, step: int) -> np.ndarray:
        if not dqn.act(self.acting, 1.0 if is_warming_up else float(self.exploration_rate)):
            raise self.flat_envs.fault()
        return self.buffer_actions.astype(np.int64)

    def _on_step(self: Any) -> None:
        for env in self.flat_envs.endings:
            self.repeats[env, dqn.STEPS_LEFT] = 0
        self._n_calls += 1
        if self._n_calls % max(self.target_update_interval // self.n_envs, 1) == 0:
            polyak_update(self.networks.online.parameters, self.networks.target.parameters, float(self.tau))
        self.exploration_rate = self.exploration_schedule(self._current_progress_remaining)
        self.logger.record("rollout/exploration_rate", self.exploration_rate)

    def train(self: Any, gradient_steps: int, batch_size: int = 0) -> None:
        rate, max_grad_norm, losses = self.current_learning_rate(), float(self.max_grad_norm or math.inf), []
        for _ in range(gradient_steps):
            self.replay.sample()
            losses.append(dqn.update(self.learning, rate, max_grad_norm))
            if self.prioritized_replay:
                self.replay.update_priorities()
        self._n_updates += gradient_steps
        self.record(n_updates=self._n_updates, loss=sum(losses) / len(losses))


class FusedDQN(FusedQLearning, DQN):
    pass


def _mean(rows: Sequence[Sequence[float]], column: int) -> float:
    """Returns the mean of one of the values that the updates returned."""
    return rows[0][column] if len(rows) == 1 else sum(row[column] for row in rows) / len(rows)
