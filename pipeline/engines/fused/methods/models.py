"""Answers the kernels' calls: makes a batch of their arrays, runs a hook on it, and hands back the gradients."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from pipeline.agent.mixed_actions import FORBIDDEN
from pipeline.engines.fused.jit import Array, f32
from pipeline.engines.fused.methods import calls
from pipeline.engines.fused.on_policy import update
from pipeline.methods import Batch

_STAGES = {
    **dict.fromkeys(["policy_loss", "value_loss"], calls.ON_POLICY_LOSS),
    **{"target": calls.TARGET, "critic_loss": calls.CRITIC_LOSS, "actor_loss": calls.ACTOR_LOSS},
}


class _Outputs:
    """The outputs of a network that a loss has read. They are the leaves of torch's graph."""

    def __init__(self) -> None:
        self._read: list[tuple[torch.Tensor, Array]] = []

    def source(self, values: Array, gradient: Array) -> Callable[[], torch.Tensor]:
        """Returns a source for a batch. `backward` adds the loss's gradient at `values` to `gradient`."""

        def leaf() -> torch.Tensor:
            self._read.append((torch.from_numpy(values.astype(f32)).requires_grad_(), gradient))
            return self._read[-1][0]

        return leaf

    def backward(self, loss: torch.Tensor) -> float:
        if loss.requires_grad:
            loss.backward()
        for leaf, gradient in self._read:
            if leaf.grad is not None:
                gradient += leaf.grad.numpy()
        return loss.item()


class FusedMethod:
    """A mixin that goes before one of the engine's classes."""

    overridden: frozenset[str]
    policy: Any

    @property
    def hooks(self) -> int:
        return sum({_STAGES[name] for name in self.overridden & _STAGES.keys()})

    @cached_property
    def _parameters(self) -> list[torch.Tensor]:
        return list(self.policy.parameters())

    def train(self, *arguments: Any, **options: Any) -> None:
        calls.answers[0] = self._answers() | {calls.PARAMETER_GRADIENT: self._add_parameter_gradient}
        super().train(*arguments, **options)  # type: ignore[misc]

    def _answers(self) -> dict[int, Callable[..., float | None]]:
        raise NotImplementedError

    def _add_parameter_gradient(self, parameters: Array, gradient: Array) -> None:
        """Adds the gradient of a loss that has used the torch networks themselves, as a penalty on weights does."""
        for each in self._parameters:
            if each.grad is not None:
                start = (each.data_ptr() - parameters.ctypes.data) // parameters.itemsize
                if 0 <= start < len(parameters):  # or it is of a network that this loss does not train
                    gradient[start : start + each.numel()] += each.grad.numpy().ravel()
                each.grad = None

    def reset_optimizers(self: Any) -> None:
        for optimiser in self.optimisers.values() if hasattr(self, "optimisers") else [self.optimiser]:
            optimiser.exp_avg[:] = optimiser.exp_avg_sq[:] = optimiser.steps[:] = 0

    def _actions(self: Any, actions: Array) -> Array:
        return actions[:, 0].astype(np.int64) if isinstance(self.action_space, spaces.Discrete) else actions


class OnPolicyMethod(FusedMethod):
    def _answers(self: Any) -> dict[int, Callable[..., float | None]]:
        schedules = {name: getattr(self, name) for name in ("clip_range", "clip_range_vf") if hasattr(self, name)}
        clips = {
            name: each and torch.tensor(each(self._current_progress_remaining)) for name, each in schedules.items()
        }
        return {calls.ON_POLICY_LOSS: partial(self._run_losses, clips)}

    def _run_losses(
        self: Any,
        clips: dict[str, Any],
        rows: Array,
        mean: float,
        std: float,
        log: Array,
        *outputs: tuple[Array, Array],
    ) -> None:
        """Each of `outputs` comes with the gradient of the built-in loss. This replaces the overridden part of that."""
        old, read, (log_prob, entropy, value), loss = self.samples, _Outputs(), outputs, 0
        batch = Batch(
            observations=lambda: self.columns.observations(old.observations[rows]),
            actions=lambda: self._actions(old.actions[rows]),
            advantage=lambda: (old.advantages[rows] - mean) / std,
            returns=lambda: old.returns[rows],
            old_log_prob=lambda: old.log_probs[rows],
            old_value=lambda: old.values[rows],
            log_prob=read.source(*log_prob),
            entropy=read.source(*entropy),
            value=read.source(value[0][:, 0], value[1][:, 0]),
            **clips,
        )
        if "policy_loss" in self.overridden:
            loss = self.policy_loss(batch)
            log[update.POLICY_LOSS], log_prob[1][:] = loss.item(), 0
        if "value_loss" in self.overridden:
            value_loss = self.value_loss(batch)
            log[update.VALUE_LOSS], value[1][:], loss = value_loss.item(), 0, loss + self.vf_coef * value_loss
        read.backward(loss)  # type: ignore[arg-type]


class OffPolicyMethod(FusedMethod):
    """The base for SAC and TD3. The kernels' tables of critics' values have the shape (critics, samples, 1)."""

    _stages: Batch  # each stage of a gradient step adds to it

    def _answers(self: Any) -> dict[int, Callable[..., float | None]]:
        stages = (calls.TARGET, self._target), (calls.CRITIC_LOSS, self._critic), (calls.ACTOR_LOSS, self._actor)
        return dict(stages)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_stages": None}  # type: ignore[operator]

    def _begin(self: Any, targets: Array, **sources: Any) -> None:
        drawn = self.minibatch

        def observations(rows: Array, masks: Array) -> Any:
            return self.columns.observations(np.hstack([rows, masks]))

        self._stages = batch = Batch(
            observations=lambda: observations(drawn.observations, np.ones_like(drawn.next_masks)),
            next_observations=lambda: observations(drawn.next_observations, drawn.next_masks),
            actions=lambda: self._actions(drawn.actions),
            reward=drawn.rewards,
            discount=drawn.discounts,
            **sources,
        )
        if "target" in self.overridden:
            with torch.no_grad():
                targets[:, 0] = self.target(batch).numpy()
        batch.add(target=targets[:, 0])

    def _target(self: Any, targets: Array, next_q: Array, next_actions: Array, next_log_probs: Array) -> None:
        soft = {"next_log_prob": next_log_probs, "ent_coef": self._ent_coef} if len(next_log_probs) else {}
        self._begin(targets, next_q=next_q[..., 0], next_actions=next_actions, **soft)

    def _ent_coef(self: Any) -> Array:
        return np.exp(self.ent_coef_parameter).reshape(())

    def _critic(self: Any, q: Array, gradient: Array) -> float:
        read = _Outputs()
        return read.backward(self.critic_loss(self._stages.add(q=read.source(q[..., 0], gradient[..., 0]))))

    def _actor(self: Any, q: tuple[Array, Array], actions: tuple[Array, Array], log_prob: tuple[Array, Array]) -> float:
        read = _Outputs()
        batch = self._stages.add(policy_q=read.source(q[0][..., 0], q[1][..., 0]), policy_actions=read.source(*actions))
        return read.backward(self.actor_loss(batch.add(log_prob=read.source(*log_prob)) if len(log_prob[0]) else batch))


class QLearningMethod(OffPolicyMethod):
    def _target(self: Any, targets: Array, next_q: Array, next_online_q: Array) -> None:  # type: ignore[override]
        masks = self.minibatch.next_masks

        def masked(values: Array) -> Array:
            return np.where(masks, values, f32(FORBIDDEN)) if masks.size else values

        sources = {"next_q_values": partial(masked, next_q), "next_online_q_values": partial(masked, next_online_q)}
        self._begin(targets, **sources)

    def _critic(self: Any, q: Array, gradient: Array) -> float:
        read, batch, grad_q = _Outputs(), self._stages, np.zeros_like(q)
        batch.add(q_values=read.source(q, grad_q), q=lambda: batch.q_values.gather(1, batch.actions[:, None])[:, 0])
        loss = read.backward(self.critic_loss(batch))
        grad_q *= self.minibatch.weights[:, None]  # those of prioritised replay
        if self.networks.is_dueling:  # Q = V + A - mean(A), and V is the last output
            grad_q = np.hstack([grad_q - grad_q.mean(1, keepdims=True), grad_q.sum(1, keepdims=True)])
        gradient[...] = grad_q
        return loss
