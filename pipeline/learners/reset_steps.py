"""Keeps the steps that only reset an env out of an SB3 model's count, its buffers' samples and its statistics."""

from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.buffers import BaseBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from pipeline.agent.policy_kwargs import subclass_named_as
from pipeline.agent.preprocessing import moments_of
from pipeline.envs.vec_env.group import RESET_STEP


def skip_reset_steps(model: Any) -> None:
    """Makes the model and its replay buffer skip reset steps, unless their classes already do."""
    own = _OnPolicy if isinstance(model, OnPolicyAlgorithm) else _Counting
    for each, mixin in ((model, own), (getattr(model, "replay_buffer", None), _Replay)):
        if each is not None and not getattr(each, "skips_reset_steps", False):
            each.__class__ = subclass_named_as(each.__class__, mixin, each.__class__)


class _Counter(BaseCallback):
    def _on_step(self) -> bool:
        model: Any = self.model
        model.note_reset_steps(model.env.unwrapped.reset_steps)
        return True


class _Counting(BaseAlgorithm):
    def _init_callback(self: Any, callback: Any, progress_bar: bool = False) -> BaseCallback:
        given = super()._init_callback(callback, progress_bar)
        return super()._init_callback([_Counter(), given])

    def note_reset_steps(self: Any, rows: np.ndarray) -> None:
        self.num_timesteps -= int(rows.sum())


class _OnPolicy(_Counting):
    """Drops reset steps after GAE. That is safe, since they precede an episode and no advantage depends on them."""

    def note_reset_steps(self: Any, rows: np.ndarray) -> None:
        super().note_reset_steps(rows)
        self._is_real.append(~rows)

    def collect_rollouts(self: Any, env: Any, callback: Any, rollout_buffer: Any, *more: Any, **options: Any) -> bool:
        rollout_buffer.buffer_size, rollout_buffer.n_envs, self._is_real = self.n_steps, self.n_envs, list[Any]()
        if not super().collect_rollouts(env, callback, rollout_buffer, *more, **options):  # type: ignore[misc]
            return False
        is_real = np.array(self._is_real)
        if not isinstance(self, PPO) and is_real.sum() % (getattr(self, "batch_size", None) or np.inf) == 1:
            is_real.flat[is_real.argmax()] = False  # only SB3's PPO can normalise a minibatch of one advantage
        vars(rollout_buffer).update(_as_one_env(vars(rollout_buffer), is_real), buffer_size=is_real.sum(), n_envs=1)
        return True


def _as_one_env(value: Any, is_real: np.ndarray) -> Any:
    if type(value) is dict:
        return {key: _as_one_env(each, is_real) for key, each in value.items()}
    has_steps = isinstance(value, np.ndarray) and value.shape[:2] == is_real.shape
    return value.swapaxes(0, 1)[is_real.T][:, None] if has_steps else value


class _Replay(BaseBuffer):
    """A replay buffer that marks each reset step with an impossible action, and draws again if it samples one."""

    def add(self, obs: Any, next_obs: Any, action: np.ndarray, reward: Any, done: Any, infos: Any) -> None:
        action = action.copy()
        action[[RESET_STEP in info for info in infos]] = np.nan if self.action_space.shape else -1
        super().add(obs, next_obs, action, reward, done, infos)

    def sample(self, batch_size: int, env: VecNormalize | None = None) -> Any:
        drawn: Any = super().sample(batch_size, env)
        while (marked := self._marked(drawn)).any():
            again: Any = super().sample(batch_size, env)
            drawn = type(drawn)(*(_replaced(*pair, marked) for pair in zip(drawn, again, strict=True)))
        return drawn

    def _marked(self, drawn: Any) -> torch.Tensor:
        first = drawn.actions[:, 0]
        return first.isnan() if self.action_space.shape else first < 0


def _replaced(old: Any, new: Any, rows: torch.Tensor) -> Any:
    if isinstance(old, dict):
        return {key: _replaced(part, new[key], rows) for key, part in old.items()}
    if old is not None:
        old[rows] = new[rows]
    return old


class VecNormalizeRealSteps(VecNormalize):
    def step_wait(self) -> Any:
        observations: Any
        observations, self.old_reward, dones, infos = self.venv.step_wait()
        envs: Any = self.unwrapped
        self.old_obs, self.returns = observations, self.returns * self.gamma + self.old_reward
        if self.training and self.norm_obs and not envs.awaiting_reset.all():
            for key, moments in moments_of(self).items():
                moments.update((observations[key] if key else observations)[~envs.awaiting_reset])
        if self.training and not envs.reset_steps.all():
            self.ret_rms.update(self.returns[~envs.reset_steps])
        for row in np.flatnonzero(dones):
            infos[row]["terminal_observation"] = self.normalize_obs(infos[row]["terminal_observation"])
        self.returns[dones] = 0
        return self.normalize_obs(observations), self.normalize_reward(self.old_reward), dones, infos
