"""Finds which actions are legal now: from the env's `action_masks()`, or its `info["action_mask"]`."""

from collections.abc import Callable

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from pipeline.envs.episode_statistics import find_statistics
from pipeline.errors import InputError, RunError


def action_masks(env: gym.Env) -> np.ndarray | None:
    """One flag for each choice, in MaskablePPO's layout. None for an env that has no masks."""
    if isinstance(env.action_space, spaces.Box | spaces.Dict):
        return None
    if env.has_wrapper_attr("action_masks"):
        masks = env.get_wrapper_attr("action_masks")
        masks = masks() if callable(masks) else masks
    elif (masks := find_statistics(env).latest_info.get("action_mask")) is None:
        return None
    return checked(masks, env.action_space, RunError)


def required_masks(env: gym.Env) -> np.ndarray:
    if (masks := action_masks(env)) is None:
        fix = 'Give the env an action_masks() method, or put "action_mask" in the info of reset() and step().'
        raise InputError.of("algo", f"maskable_ppo needs to know the legal actions. {fix}")
    return masks


def choices(space: spaces.Space) -> list[int]:
    """How many choices each part of an action has."""
    if isinstance(space, spaces.MultiBinary):
        return [2] * int(np.prod(space.shape))
    return np.ravel(space.nvec if isinstance(space, spaces.MultiDiscrete) else getattr(space, "n", [])).tolist()


def checked(masks: object, space: spaces.Space, error: Callable[[str], Exception]) -> np.ndarray:
    flags = (np.hstack(masks) if isinstance(masks, list | tuple) else np.ravel(masks)).astype(bool)  # type: ignore[call-overload]
    if len(flags) != sum(sizes := choices(space)):
        raise error(f"the action mask has {len(flags)} flags, but {space} needs {sum(sizes)}.")
    if not np.logical_or.reduceat(flags, np.cumsum([0, *sizes[:-1]])).all():
        raise error("the action mask allows no action. Allow one, or end the episode.")
    return flags


def sample_legal(space: spaces.Space, masks: np.ndarray | None) -> object:
    if masks is None:
        return space.sample()
    parts = np.split(masks, np.cumsum(choices(space))[:-1])
    picks = np.array([space.np_random.choice(np.flatnonzero(part)) for part in parts])
    return (picks.reshape(space.shape or ()) + getattr(space, "start", 0)).astype(space.dtype)[()]
