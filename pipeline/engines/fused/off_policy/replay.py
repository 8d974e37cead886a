"""Adds a model's steps to its replay buffer, and fills minibatches from it."""

from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.preprocessing import get_action_dim

from pipeline.engines.fused.columns import Columns
from pipeline.engines.fused.jit import f32, handle
from pipeline.engines.fused.off_policy import minibatch, priorities
from pipeline.engines.fused.off_policy.minibatch import Minibatch, Transitions
from pipeline.engines.fused.preprocessing import MEAN
from pipeline.envs.spaces import unbatch
from pipeline.envs.vec_env.group import FINAL_MASKS, Info


class FlatReplayBuffer(ReplayBuffer):
    """SB3's replay buffer, with each observation and action as a row of float32.

    Observations are stored less `origin`, or a large offset that normalising would remove could swallow their changes.
    A step that only reset an env has NaN for its action, and is never sampled.
    """

    skips_reset_steps = True
    next_masks = np.zeros((0, 0, 0), bool)  # for a buffer that an earlier release saved
    demonstrations: "FlatReplayBuffer | None" = None  # from which `share` of each minibatch is drawn
    share = 0.0
    tree: np.ndarray  # of priorities, if `PrioritizedReplay` has made one

    def __init__(self, size: int, observation_space: spaces.Space, action_space: spaces.Space, **options: Any) -> None:
        widths = (columns := Columns(observation_space)).width, get_action_dim(action_space)
        super().__init__(size, *(spaces.Box(-np.inf, np.inf, (width,)) for width in widths), **options)  # type: ignore[arg-type]
        self.origin = np.zeros(widths[0])
        self.next_masks = np.zeros((*self.rewards.shape, columns.mask_size), bool)


class Replay(Protocol):
    def add(self, actions: np.ndarray, rewards: np.ndarray, infos: dict[int, Info]) -> None:
        """Stores the step that the model's `flat_envs` have just taken."""

    def sample(self) -> None:
        """Fills the minibatch that it was made with."""


class FlatReplay:
    _has_indices = False

    def __init__(self, model: Any, batch: Minibatch) -> None:
        self._model, self._buffer, self._envs = model, model.replay_buffer, model.flat_envs
        if self._buffer.size() == 0:
            self._buffer.origin[:] = self._envs.state.observation_moments[MEAN]  # zero where nothing is normalised
        self._has_origin, self._has_reset_steps = self._buffer.origin.any(), self._envs.vec_env.has_reset_steps
        self._sources, split = [], int(self._buffer.share * len(batch.rewards))
        for buffer, rows in ((self._buffer.demonstrations, slice(split)), (self._buffer, slice(split, None))):
            if len(batch.rewards[rows]):
                transitions = Transitions(*(getattr(buffer, name) for name in Transitions._fields))
                part = Minibatch._make(column[rows] for column in batch)
                self._sources.append((buffer, handle((transitions, self._envs.state, part, model.generator))))

    def add(self, actions: np.ndarray, rewards: np.ndarray, infos: dict[int, Info]) -> None:
        buffer, state, position = self._buffer, self._envs.state, self._buffer.pos
        before, after = state.previous, state.reached
        if self._has_origin:
            before, after = before - buffer.origin, after - buffer.origin
        buffer.observations[position], buffer.next_observations[position] = before, after
        buffer.actions[position], buffer.rewards[position] = actions, rewards
        if self._has_reset_steps:
            buffer.actions[position, state.reset_steps] = np.nan
        if state.masks.size:
            buffer.next_masks[position] = state.masks
            for env, info in self._envs.endings.items():
                buffer.next_masks[position, env] = info.get(FINAL_MASKS, True)
        if buffer.full or self._envs.endings:  # until then they are zero
            buffer.dones[position], buffer.timeouts[position] = state.dones, self._envs.truncated
        buffer.pos = (position + 1) % buffer.buffer_size
        buffer.full = buffer.full or buffer.pos == 0

    def sample(self) -> None:
        for buffer, own in self._sources:
            filled, newest = buffer.size(), (buffer.pos - 1) % buffer.buffer_size
            minibatch.sample(own, filled, newest, self._model.n_steps, float(self._model.gamma), self._has_indices)


class PrioritizedReplay(FlatReplay):
    """Draws transitions by their priority. Call `update_priorities` after each update."""

    _has_indices = True

    def __init__(self, model: Any, batch: Minibatch) -> None:
        super().__init__(model, batch)
        if self._buffer.size() == 0:
            self._buffer.tree = priorities.new_tree(self._buffer.rewards.size)
        self._priorities = handle((self._buffer.tree, self._envs.state.reset_steps, batch, model.generator))

    def add(self, actions: np.ndarray, rewards: np.ndarray, infos: dict[int, Info]) -> None:
        priorities.add(self._priorities, self._buffer.pos)
        super().add(actions, rewards, infos)

    def sample(self) -> None:
        priorities.draw(self._priorities, float(self._model.prioritized_replay_beta))
        super().sample()

    def update_priorities(self) -> None:
        priorities.update(self._priorities, float(self._model.prioritized_replay_alpha))


class OwnReplay:
    """The `Replay` for any buffer but `FlatReplayBuffer`, such as HER's. It calls the buffer's own methods."""

    def __init__(self, model: Any, batch: Minibatch) -> None:
        self._model, self._batch = model, batch

    def add(self, actions: np.ndarray, rewards: np.ndarray, infos: dict[int, Info]) -> None:
        model, state = self._model, self._model.flat_envs.state
        before, after = (unbatch(model.columns.copies(rows)) for rows in (state.previous, state.reached))
        actions = actions.astype(model.action_space.dtype).reshape(-1, *model.action_space.shape)
        model.replay_buffer.add(before, after, actions, rewards.astype(f32), state.dones.copy(), list(infos.values()))

    def sample(self) -> None:
        model, batch = self._model, self._batch
        drawn = model.replay_buffer.sample(len(batch.rewards), env=model.get_vec_normalize_env())
        batch.observations[...] = model.columns.rows(drawn.observations)
        batch.next_observations[...] = model.columns.rows(drawn.next_observations)
        batch.actions[...], batch.rewards[...] = drawn.actions.numpy(), drawn.rewards.numpy().ravel()
        discounts = getattr(drawn, "discounts", None)
        batch.discounts[...] = ((1 - drawn.dones) * (model.gamma if discounts is None else discounts)).numpy().ravel()


def new_minibatch(model: Any) -> Minibatch:
    rows, width = model.batch_size, model.columns.width
    shapes = (rows, width), (rows, get_action_dim(model.action_space)), (rows, width), rows, rows
    next_masks, indices = np.zeros((rows, model.columns.mask_size), bool), np.zeros(rows, np.int64)
    weights, errors = np.ones(rows, f32), np.zeros(rows, f32)
    return Minibatch._make([*(np.zeros(shape, f32) for shape in shapes), next_masks, indices, weights, errors])
