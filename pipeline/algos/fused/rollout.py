"""Collects a rollout with one compiled call a step, past SB3's vec wrappers and its buffer."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.running_mean_std import RunningMeanStd

from pipeline.algos.fused import steps
from pipeline.algos.fused.network import Network
from pipeline.algos.samples import Samples
from pipeline.envs.vec import NaNAction, SeededVecEnv

_STEPS_BETWEEN_CALLBACKS = 64


def collect(
    model: OnPolicyAlgorithm, network: Network, generator: np.random.Generator, on_step: Callable[[], bool]
) -> Samples | None:
    """Leaves the model and its normaliser as SB3's own collection would. None if `on_step` asks to stop."""
    envs: SeededVecEnv = model.env.unwrapped  # type: ignore[union-attr, assignment]
    normalizer, shape = model.get_vec_normalize_env(), (model.n_envs, *(model.observation_space.shape or ()))
    buffer = _new_buffer(model, network, generator)
    batch = envs.new_batch()
    raw, raw_into, rewards = batch[""].reshape(model.n_envs, -1), buffer.latest[:, :-2], buffer.latest[:, -2]
    to_env, actions, advance = _for_env(model.action_space), buffer.actions, steps.advance
    truncated: list[tuple[int, int, np.ndarray]] = []  # step, env and last observation
    start = model.num_timesteps

    is_finite = advance(network, buffer, 0)
    for step in range(model.n_steps):
        if not is_finite:
            raise NaNAction("an action is NaN, so the env was not stepped")
        endings = envs.step_into(to_env(actions[step]), batch, rewards)
        raw_into[...] = raw
        for env in endings:
            buffer.dones[step, env] = True
        if not (is_finite := advance(network, buffer, step + 1)):
            envs.require_finite(batch, rewards)
        for env, info in endings.items():
            model._update_info_buffer([info], [True])  # type: ignore[arg-type]
            if info["TimeLimit.truncated"]:
                truncated.append((step, env, _normalized(info["terminal_observation"], buffer)))
        if (step + 1) % _STEPS_BETWEEN_CALLBACKS == 0 or step + 1 == model.n_steps:
            model.num_timesteps = start + (step + 1) * model.n_envs
            model._last_obs = buffer.observations[step + 1].reshape(shape)
            if not on_step():
                return None
    if normalizer:
        _store_moments(normalizer, buffer)
    return _samples(model, network, buffer, truncated)


def _new_buffer(model: Any, network: Network, generator: np.random.Generator) -> steps.RolloutBuffer:
    size, first = (model.n_steps, model.n_envs), model._last_obs.reshape(model.n_envs, -1)
    outputs, parts = network.actor[-1, 2], len(network.choices)
    normalizer = model.get_vec_normalize_env()
    scales_observations, scales_rewards = normalizer and normalizer.norm_obs, normalizer and normalizer.norm_reward
    unscaled = np.zeros((4, 0))
    buffer = steps.RolloutBuffer(
        observations=np.empty((model.n_steps + 1, *first.shape), np.float32),
        noise=noise(network, generator, size),
        actions=np.empty((*size, parts or outputs), np.float32),
        rewards=np.empty(size, np.float32),
        dones=np.zeros(size, bool),
        latest=np.zeros((model.n_envs, first.shape[1] + 2)),
        observation_moments=_table(normalizer.obs_rms, normalizer.clip_obs) if scales_observations else unscaled,
        return_moments=_table(normalizer.ret_rms, normalizer.clip_reward) if scales_rewards else unscaled,
        gamma=float(normalizer.gamma) if normalizer else 0.0,
    )
    buffer.observations[0] = first
    if normalizer:
        buffer.latest[:, -1] = normalizer.returns
    return buffer


def noise(network: Network, generator: np.random.Generator, size: tuple[int, ...]) -> np.ndarray:
    draw = generator.gumbel if len(network.choices) else generator.normal
    return draw(size=(*size, network.actor[-1, 2]))


def _table(moments: RunningMeanStd, clip: float) -> np.ndarray:
    table = np.empty((4, moments.mean.size))
    table[steps.MEAN], table[steps.VARIANCE] = moments.mean.ravel(), moments.var.ravel()
    table[steps.COUNT], table[steps.CLIP] = moments.count, clip
    return table


def _store_moments(normalizer: Any, buffer: steps.RolloutBuffer) -> None:
    normalizer.returns = buffer.latest[:, -1].copy()
    for name, table in (("obs_rms", buffer.observation_moments), ("ret_rms", buffer.return_moments)):
        if table.size:
            moments = getattr(normalizer, name)
            moments.mean, moments.var = (table[row].reshape(moments.mean.shape) for row in (steps.MEAN, steps.VARIANCE))
            moments.count = float(table[steps.COUNT, 0])


def _normalized(observation: np.ndarray, buffer: steps.RolloutBuffer) -> np.ndarray:
    if not buffer.observation_moments.size:
        return observation.ravel()
    mean, variance, _, clip = buffer.observation_moments
    return ((observation.ravel() - mean) / np.sqrt(variance + steps.EPSILON)).clip(-clip, clip)


def _for_env(space: spaces.Space) -> Callable[[np.ndarray], np.ndarray]:
    if not isinstance(space, spaces.Box):
        return lambda actions: actions.astype(np.int64)
    low, high = space.low.ravel(), space.high.ravel()
    return lambda actions: np.minimum(np.maximum(actions, low), high)  # np.clip takes twice as long


def _samples(model: Any, network: Network, buffer: steps.RolloutBuffer, truncated: list[Any]) -> Samples:
    """No value is needed while acting, so all come from one batch here."""
    count = buffer.rewards.size
    observations, actions = buffer.observations.reshape(count + model.n_envs, -1), buffer.actions.reshape(count, -1)
    values = steps.values_of(network, observations)
    if truncated:  # a time limit is no ending, so what would have followed is estimated
        at, envs, last = zip(*truncated, strict=True)
        buffer.rewards[at, envs] += model.gamma * steps.values_of(network, np.array(last, np.float32))
    discounts = float(model.gamma), float(model.gae_lambda)
    advantages = steps.compute_gae(buffer.rewards, values.reshape(-1, model.n_envs), buffer.dones, *discounts).ravel()
    log_probs = steps.log_probs_of(network, observations[:count], actions)
    return Samples(observations[:count], actions, values[:count], log_probs, advantages, advantages + values[:count])
