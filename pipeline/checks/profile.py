"""Sums up an env's spaces and a spell of random play as an `EnvProfile`."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from pipeline.agent.mapping import spaces_of
from pipeline.agent.preprocessing import parts_of
from pipeline.checks.rollout import RandomRollout, batch_size
from pipeline.envs.actions import MixedSpace, action_adapter, choices
from pipeline.envs.spaces import JointSpace, ObservationAdapter, is_image
from pipeline.envs.wrappers.episode_statistics import find_statistics
from pipeline.learners.build import SMALLEST_CNN_INPUT
from pipeline.spec.profile import ActionKind, EnvProfile, ObservationKind

_SPARSE = 0.95  # the share of steps with one same reward


def profile_of(env: gym.Env, play: RandomRollout, is_game: bool) -> EnvProfile:
    agents: list[Any] = list(env.action_space) if isinstance(env.action_space, JointSpace) else [None]
    own = [spaces_of(agent, (env.observation_space, env.action_space)) for agent in agents]
    observations = [ObservationAdapter(space).space for space, _ in own]
    actions = [action_adapter(space).space for _, space in own]
    kinds, boxes = set(map(_action_kind, actions)), [space for space in actions if type(space) is spaces.Box]
    rewards = [tuple(step.values()) for step in chain(*play.rewards)]
    sizes = [abs(reward) for reward in chain(*rewards) if reward]
    length = play.ends[-1] / len(play.ends) if play.ends else play.steps
    return EnvProfile(
        actions=kinds.pop() if len(kinds) == 1 else "mixed",
        action_size=max(map(_action_size, actions)),
        observations=_observation_kind([part for space in observations for part in parts_of(space).values()]),
        observation_size=max(map(spaces.flatdim, observations)),
        has_masks=play.has_masks and not play.mask_fault,
        agents=len(agents),
        is_game=is_game,
        batch_size=size if (size := batch_size(env)) > 1 else None,
        episode_steps=length,
        step_limit=_step_limit(env, play),
        has_sparse_rewards=max(Counter(rewards).values()) >= _SPARSE * len(rewards),
        step_seconds=np.median(play.step_seconds) + np.median(play.reset_seconds) / length,
        observation_peak=play.observation_peak,
        reward_size=np.mean(sizes or [0]),
        action_bounds=tuple({pair: None for box in boxes for pair in zip(box.low.flat, box.high.flat, strict=True)}),
    )


def _action_kind(space: spaces.Space) -> ActionKind:
    if isinstance(space, spaces.Box):
        return "mixed" if isinstance(space, MixedSpace) else "continuous"
    return "discrete" if isinstance(space, spaces.Discrete) else "multi_discrete"


def _action_size(space: spaces.Space) -> int:
    continuous = spaces.flatdim(space) if type(space) is spaces.Box else getattr(space, "continuous", 0)
    return sum(choices(space)) + continuous


def _observation_kind(parts: Sequence[Any]) -> ObservationKind:
    if any(is_image(part) and min(part.shape[1:]) >= SMALLEST_CNN_INPUT for part in parts):
        return "image"
    return "vector" if all(isinstance(part, spaces.Box) for part in parts) else "discrete"


def _step_limit(env: gym.Env, play: RandomRollout) -> int | None:
    """Returns the length at which an episode was truncated, or that all episodes had, or the registered limit."""
    lengths = np.diff([0, *play.ends]).tolist()
    common = lengths[0] if len(lengths) > 1 and len(set(lengths)) == 1 else None
    return play.truncated_at or common or getattr(find_statistics(env).env.spec, "max_episode_steps", None)
