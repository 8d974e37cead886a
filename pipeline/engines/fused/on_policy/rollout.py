"""Collects rollouts with one compiled call a step, past SB3's vec wrappers and its buffer."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback

from pipeline.engines.fused.jit import handle
from pipeline.engines.fused.on_policy import steps
from pipeline.engines.samples import Samples
from pipeline.envs.vec_env.group import Info

_STEPS_BETWEEN_CALLBACKS = 64  # unless one needs every step
_SLOW_SECONDS = 1.0  # once a rollout has taken this long, each step is reported as progress


class Collector:
    """Collects a model's rollouts. Each rollout reuses the arrays of the one before."""

    def __init__(self, model: Any) -> None:
        self._model, self._envs, size = model, model.flat_envs, (model.n_steps, model.n_envs)
        is_resampled = model.use_sde and model.sde_sample_freq > 0
        steps_per_noise = model.sde_sample_freq if is_resampled else model.n_steps if model.use_sde else 1
        self._buffer = steps.RolloutBuffer(
            observations=np.empty((model.n_steps + 1, model.n_envs, self._row_width()), np.float32),
            noise=np.empty((-(-model.n_steps // steps_per_noise), model.n_envs, model.noise_size)),
            actions=np.empty((*size, model.action_size), np.float32),
            rewards=np.empty(size, np.float32),
            dones=np.empty(size, bool),
            steps_per_noise=steps_per_noise,
        )
        self._handle = handle((model.network_handle, self._envs.state, self._buffer))
        self._to_env = _for_env(model.action_space)

    def _row_width(self) -> int:
        return self._envs.state.observations.shape[1]

    def _final_rows(self, observations: np.ndarray, at: Sequence[int], envs: Sequence[int]) -> np.ndarray:
        """Returns the rows for the last observations of episodes that ended at those steps, in those envs."""
        return observations

    def collect(self, callback: BaseCallback) -> Samples | None:
        """Collects a rollout, changing the model and its normaliser as SB3 would. Returns None if told to stop."""
        model, envs, buffer, advance = self._model, self._envs, self._buffer, steps.advance
        rollout, to_env, actions = self._handle, self._to_env, buffer.actions
        start, last, has_callbacks = (
            model.num_timesteps - envs.vec_env.steps,
            model.n_steps - 1,
            model.has_step_callbacks,
        )
        truncated: list[tuple[int, int, np.ndarray]] = []  # step, env and last observation
        first_reset_steps = envs.state.awaiting_reset.copy() if envs.vec_env.has_reset_steps else None
        buffer.noise[...] = model.draw_noise(buffer.noise.shape[:2])
        clock, slow_from = time.monotonic, time.monotonic() + _SLOW_SECONDS

        if not advance(rollout, 0):
            raise envs.fault()
        for step in range(model.n_steps):
            infos = envs.step(clipped_actions := to_env(actions[step]))
            if not advance(rollout, step + 1):
                raise envs.fault()
            if envs.endings:
                truncated += [(step, env, envs.final_observation(env)) for env in envs.endings if envs.truncated[env]]
            if has_callbacks or (step + 1) % _STEPS_BETWEEN_CALLBACKS == 0 or step == last:
                model.num_timesteps = start + envs.vec_env.steps
                if not (self._on_step(callback, step, clipped_actions, infos) if has_callbacks else callback.on_step()):
                    return None
            elif clock() > slow_from:  # not `on_step`, or the steps of a curve's points would depend on timing
                for heartbeat in model.heartbeats:
                    heartbeat(start + envs.vec_env.steps)
        samples = self._samples(truncated)
        if first_reset_steps is None:
            return samples
        is_real = ~np.concatenate([first_reset_steps, buffer.dones[:-1].ravel()])
        return Samples(*(column[is_real] for column in samples))

    def _on_step(self, callback: BaseCallback, step: int, clipped_actions: np.ndarray, infos: dict[int, Info]) -> bool:
        actions = self._buffer.actions[step].astype(clipped_actions.dtype)
        names = self._model.step_locals(infos, actions=actions, clipped_actions=clipped_actions)
        callback.update_locals(names | {"n_steps": step, "n_rollout_steps": self._model.n_steps})
        goes_on = callback.on_step()
        self._buffer.rewards[step] = names["rewards"]
        return goes_on

    def _samples(self, truncated: list[tuple[int, int, np.ndarray]]) -> Samples:
        """Returns the rollout's samples. Acting needs no values, so all are computed here in one batch."""
        model, buffer, count = self._model, self._buffer, self._buffer.rewards.size
        observations, actions = buffer.observations.reshape(count + model.n_envs, -1), buffer.actions.reshape(count, -1)
        values = model.values_of_rows(observations)
        if truncated:  # a time limit is no ending, so what would have followed is estimated
            at, envs, last = zip(*truncated, strict=True)
            buffer.rewards[at, envs] += model.gamma * model.values_of_rows(self._final_rows(np.array(last), at, envs))
        by_step, discounts = values.reshape(-1, model.n_envs), (float(model.gamma), float(model.gae_lambda))
        advantages = steps.compute_gae(buffer.rewards, by_step, buffer.dones, *discounts).ravel()
        observations, values = observations[:count], values[:count]
        log_probs = model.log_probs_of_rows(observations, actions)
        return Samples(observations, actions, values, log_probs, advantages, advantages + values)


def _for_env(space: spaces.Space) -> Callable[[np.ndarray], np.ndarray]:
    if not isinstance(space, spaces.Box):
        return lambda actions: actions.astype(np.int64)
    low, high = space.low.ravel(), space.high.ravel()
    return lambda actions: np.minimum(np.maximum(actions, low), high)  # np.clip takes twice as long
