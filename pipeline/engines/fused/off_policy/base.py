"""SB3's off-policy collection, with compiled calls in place of its policy, its vec wrappers and its buffer."""

from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.type_aliases import RolloutReturn, TrainFrequencyUnit

from pipeline.engines.fused.base import FusedAlgorithm
from pipeline.engines.fused.columns import Columns
from pipeline.engines.fused.jit import Handle, handle
from pipeline.engines.fused.networks.optimiser import Optimiser, new_optimiser
from pipeline.engines.fused.off_policy.actions import unscale
from pipeline.engines.fused.off_policy.minibatch import Minibatch, observe_step
from pipeline.engines.fused.off_policy.replay import (
    FlatReplay,
    FlatReplayBuffer,
    OwnReplay,
    PrioritizedReplay,
    Replay,
    new_minibatch,
)
from pipeline.envs.vec_env.group import Info

_SPARE_BYTES = 2**26  # what a buffer of float32 may take beyond SB3's, which keeps each part's own dtype


class FusedOffPolicy(FusedAlgorithm, OffPolicyAlgorithm):
    """An off-policy base class. A subclass sets `networks`, which its kernels take, and defines `_act` and `train`."""

    _NOT_PICKLED = (*FusedAlgorithm._NOT_PICKLED, "networks", "acting", "learning", "minibatch", "replay", "_envs")
    networks: Any
    prioritized_replay = False

    def _setup_model(self) -> None:
        columns, n_steps = Columns(self.observation_space), self.n_steps
        own_bytes = sum(np.empty(part.shape or (), part.dtype).nbytes for part in columns.parts.values())
        is_plain = not (self.replay_buffer_class or self.replay_buffer_kwargs or self.optimize_memory_usage)
        has_dict_returns = n_steps > 1 and "" not in columns.parts  # which SB3's buffers lack, as they lack the others
        must_be_flat = has_dict_returns or columns.has_masks or self.prioritized_replay
        if is_plain and (must_be_flat or 2 * self.buffer_size * (4 * columns.width - own_bytes) <= _SPARE_BYTES):
            self.replay_buffer_class, self.n_steps = FlatReplayBuffer, 1  # or SB3 would warn that it ignores them
        self.optimisers: dict[str, Optimiser] = {}
        super()._setup_model()
        self.n_steps = n_steps

    def optimiser_for(self, name: str, parameters: np.ndarray) -> Optimiser:
        """Returns the optimiser of that name, which is made at the first call and is pickled with the model."""
        if name not in self.optimisers:
            self.optimisers[name] = new_optimiser(len(parameters), self.policy_kwargs, **self._optimiser_defaults())
        return self.optimisers[name]

    def _optimiser_defaults(self) -> dict[str, Any]:
        return {}

    @property
    def keeps_infos(self) -> bool:
        return self.has_step_callbacks or type(self.replay_buffer) is not FlatReplayBuffer

    def _setup_learn(self, *arguments: Any, **options: Any) -> Any:
        result = super()._setup_learn(*arguments, **options)
        self._prepare_updates()
        self.buffer_actions = np.zeros((self.n_envs, self.minibatch.actions.shape[1]), np.float32)
        self._envs = handle(self.flat_envs.state)
        self.acting: Handle = handle((self.networks, *self._observed(), self.buffer_actions, self.generator))
        return result

    def _observed(self) -> tuple[np.ndarray, ...]:
        """Returns the arrays that the kernel chooses actions from."""
        return (self.flat_envs.state.observations,)

    def _prepare_updates(self) -> None:
        self.minibatch: Minibatch = new_minibatch(self)
        flat = PrioritizedReplay if self.prioritized_replay else FlatReplay
        kind = flat if type(self.replay_buffer) is FlatReplayBuffer else OwnReplay
        self.replay: Replay = kind(self, self.minibatch)
        self.learning: Handle = handle((self.networks, self.minibatch, self.generator))

    def _act(self, is_warming_up: bool, step: int) -> np.ndarray:
        """Fills `buffer_actions`, and returns them as the envs take them. `step` counts from the rollout's start."""
        raise NotImplementedError

    def collect_rollouts(self, env: Any, callback: BaseCallback, *_: Any, **__: Any) -> RolloutReturn:
        envs, (frequency, unit), steps, episodes = self.flat_envs, self.train_freq, 0, 0  # type: ignore[misc]
        callback.on_rollout_start()
        start = self.num_timesteps - envs.vec_env.steps
        while (steps if unit is TrainFrequencyUnit.STEP else episodes) < frequency:
            infos = envs.step(actions := self._act(self.num_timesteps < self.learning_starts, steps))
            if not observe_step(self._envs):
                raise envs.fault()
            self.num_timesteps, steps, rewards = start + envs.vec_env.steps, steps + 1, envs.state.raw_rewards
            if self.has_step_callbacks:
                rewards = self._update_locals(callback, actions, infos, steps, episodes)
            if not callback.on_step():
                return RolloutReturn(steps * self.n_envs, episodes, continue_training=False)
            self.replay.add(self.buffer_actions, rewards, infos)
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            self._on_step()
            for index in envs.endings:
                episodes, self._episode_num = episodes + 1, self._episode_num + 1
                if self.action_noise:
                    self.action_noise.reset(**{"indices": [index]} if self.n_envs > 1 else {})
        callback.on_rollout_end()
        if self.batch_size != len(self.minibatch.rewards):  # a callback has changed it
            self._prepare_updates()
        return RolloutReturn(steps * self.n_envs, episodes, continue_training=True)

    def _update_locals(
        self, callback: BaseCallback, actions: np.ndarray, infos: dict[int, Info], steps: int, episodes: int
    ) -> np.ndarray:
        """Sets the callback's locals, and returns the rewards to store.

        As in SB3, the callback may change those rewards unless there is a normaliser.
        """
        names = self.step_locals(
            infos, actions=actions.copy(), buffer_actions=self.buffer_actions.astype(actions.dtype)
        )
        callback.update_locals(names | {"num_collected_steps": steps, "num_collected_episodes": episodes})
        return self.flat_envs.state.raw_rewards if self.get_vec_normalize_env() else names["rewards"]


class FusedContinuous(FusedOffPolicy):
    """The base class for continuous actions, which the buffer holds scaled from -1 to 1."""

    _NOT_PICKLED = (*FusedOffPolicy._NOT_PICKLED, "_unscaling")

    def _setup_learn(self, *arguments: Any, **options: Any) -> Any:
        result = super()._setup_learn(*arguments, **options)
        space: Any = self.action_space
        self._noise, self._env_actions = np.zeros_like(self.buffer_actions), np.zeros_like(self.buffer_actions)
        bounds = space.low.flatten(), space.high.flatten()
        self._unscaling = handle((self.buffer_actions, self._noise, *bounds, self._env_actions))
        return result

    def _sample_actions(self) -> bool:
        """Fills `buffer_actions` from the policy. Returns False if any action is not finite."""
        raise NotImplementedError

    def _act(self, is_warming_up: bool, step: int) -> np.ndarray:
        if is_warming_up and not (self.use_sde and self.use_sde_at_warmup):
            self.buffer_actions[...] = self.generator.uniform(-1, 1, self.buffer_actions.shape)
        elif not self._sample_actions():
            raise self.flat_envs.fault()
        self._noise[...] = self.action_noise().reshape(self._noise.shape) if self.action_noise else 0
        unscale(self._unscaling)
        return self._env_actions
