"""Steers the Lagrange multipliers of `train.constrained`, for any algorithm on any engine.

The training envs take the multipliers' penalty from the reward (Tessler et al., 2019). A PI rule steers each multiplier
(Stooke et al., 2020). It works on the multiplier's logarithm, and measures the error in standard deviations between
episodes, so it needs no setting that depends on the env's units.
"""

import operator
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from pipeline.envs.wrappers.training import Costs
from pipeline.spec import EvalSpec

_FEWEST_STEPS, _FEWEST_EPISODES = 500, 8  # the first between two changes, and the second behind each error
_MARGIN = 0.25  # it aims this many standard deviations inside the limit, since validation leaves a margin too
_INTEGRAL_GAIN, _PROPORTIONAL_GAIN = 0.08, 0.3
_SHRINK, _GROW, _LEAST_GAIN = 0.6, 1.02, 0.1  # the gains shrink whenever the error changes sign, which ends a swing
_LARGEST_LOG = 7.0  # a multiplier stays within this many e-foldings of its first value


class Lagrangian(BaseCallback):
    """Its attributes are saved with the resume state, as any callback's are."""

    needs_every_step = False

    def __init__(self, settings: EvalSpec) -> None:
        super().__init__()
        bounds = [(key, sign, len(own.bounds)) for key, own in settings.constraints.items() for sign, _ in own.bounds]
        self._names = [key if count == 1 else f"{key}_{'max' if sign > 0 else 'min'}" for key, sign, count in bounds]
        self._multipliers, self._units, self._integrals, self._errors = np.zeros((4, len(bounds)))
        self._gains = np.ones(len(bounds))
        self._episodes = np.zeros((0, len(bounds)))
        self._last_step = -1
        self._stored: dict[str, np.ndarray] = {}  # a replay buffer's rewards without the penalty, and their costs

    def _on_step(self) -> bool:
        return True

    def _on_training_start(self) -> None:
        """Envs that could not be restored have no multipliers. A first start drops the steps of any demonstrations."""
        met = self._exchange(self._multipliers.tolist())
        if self._last_step < 0:
            self._last_step, self._pending = self.model.num_timesteps, [Costs([], [], []) for _ in met]
        else:
            self._keep(met)

    def _exchange(self, multipliers: list[float] | None = None) -> list[Costs]:
        envs: Any = self.training_env.unwrapped
        return envs.apply(lambda env: env.get_wrapper_attr("exchange_costs")(multipliers))

    def _keep(self, met: list[Costs]) -> None:
        self._pending = [Costs._make(map(operator.add, *pair)) for pair in zip(self._pending, met, strict=True)]

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps < self._last_step + _FEWEST_STEPS:
            return
        self._keep(self._exchange())
        met, self._pending = self._pending, [Costs([], [], []) for _ in self._pending]
        self._last_step = self.model.num_timesteps
        rewards, costs = (np.array(by_env).swapaxes(0, 1) for by_env in list(zip(*met, strict=True))[:2])
        if rewards.size:
            self._steer(rewards, costs, [episode for own in met for episode in own.episodes])
            self._exchange(self._multipliers.tolist())
            self._relabel(rewards, costs)
        for name, multiplier in zip(self._names, self._multipliers, strict=True):
            self.logger.record(f"constraint/{name}_multiplier", multiplier)

    def _steer(self, rewards: np.ndarray, costs: np.ndarray, episodes: list[list[float]]) -> None:
        """A multiplier starts once its cost has varied, at the value that makes the penalty vary as the reward does."""
        spread, size = costs.std(axis=(0, 1)), rewards.std() or np.abs(rewards).mean() or 1.0
        is_new = (self._units == 0) & (spread > 1e-9 * np.abs(costs).max(axis=(0, 1)))
        self._units[is_new] = size / spread[is_new]
        if episodes:
            recent = self._episodes = np.vstack([self._episodes, episodes])[-max(_FEWEST_EPISODES, len(episodes)) :]
            deviations = recent.mean(axis=0) / (recent.std(axis=0) + 1e-30)
            errors = (2 * (deviations + _MARGIN)).clip(-1, 1) * (self._units > 0)
            self._gains = (self._gains * np.where(errors * self._errors < 0, _SHRINK, _GROW)).clip(_LEAST_GAIN, 1)
            self._errors, errors = errors, self._gains * errors
            self._integrals = (self._integrals + _INTEGRAL_GAIN * errors).clip(-_LARGEST_LOG, _LARGEST_LOG)
            self._multipliers = self._units * np.exp(self._integrals + _PROPORTIONAL_GAIN * errors)

    def _relabel(self, rewards: np.ndarray, costs: np.ndarray) -> None:
        """Gives every step in a replay buffer the penalty that it would have now."""
        if (buffer := getattr(self.model, "replay_buffer", None)) is None:
            return
        size, stored = buffer.buffer_size, self._stored
        if not stored:
            stored["rewards"], stored["costs"] = buffer.rewards.copy(), np.zeros((size, *costs.shape[1:]), np.float32)
            stored["is_known"] = np.zeros(buffer.rewards.shape, bool)
        rows = np.arange(buffer.pos - min(size, len(rewards)), buffer.pos) % size
        stored["rewards"][rows], stored["costs"][rows], stored["is_known"][rows] = rewards[-size:], costs[-size:], True
        used = slice(buffer.size())
        penalized = stored["rewards"][used] - stored["costs"][used] @ self._multipliers.astype(np.float32)
        np.copyto(buffer.rewards[used], penalized, where=stored["is_known"][used])
