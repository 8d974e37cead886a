"""Finds which actions are legal now: from `action_masks()`, or an `action_mask` in the info or the observation."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from pipeline.envs.actions import ActionPart, action_parts, assembled
from pipeline.envs.episode_statistics import EpisodeStatistics
from pipeline.envs.spaces import JointSpace
from pipeline.envs.wrapper_state import layers
from pipeline.errors import InputError, RunError

MASK_KEY = "action_mask"
NO_MASKS = (
    "the env does not say which actions are legal. Give it an action_masks() method, or put "
    f'"{MASK_KEY}" in its observation, or in the info of reset() and step().'
)


class LatestStep(gym.Wrapper):
    """Remembers what the user's wrappers answered, since one of them may add the mask."""

    _latest: tuple[Any, dict[str, Any]] = (None, {})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._latest = self.env.reset(seed=seed, options=options)
        return self._latest

    def step(self, action: Any) -> Any:
        answer = self.env.step(action)
        self._latest = answer[0], answer[4]
        return answer


def action_masks(env: gym.Env) -> np.ndarray | None:
    """One flag for each choice, in MaskablePPO's layout. None for an env that has no masks."""
    space = env.action_space
    if isinstance(space, JointSpace) or not _categorical(space):
        return None
    return None if (masks := _source(env)()) is None else checked(masks, space, RunError)


def _source(env: gym.Env) -> Callable[[], Any]:
    """It gives the masks as the env has them at that time, or None."""
    if env.has_wrapper_attr("action_masks"):
        found = env.get_wrapper_attr("action_masks")
        return found if callable(found) else partial(env.get_wrapper_attr, "action_masks")
    remembering = [layer for layer in layers(env) if isinstance(layer, LatestStep | EpisodeStatistics)]

    def from_latest_step() -> Any:
        for layer in remembering:
            for holder in reversed(layer._latest):  # the info comes before the observation
                if (masks := mask_in(holder)) is not None:
                    return masks
        return None

    return from_latest_step


def mask_reader(env: gym.Env) -> Callable[[], np.ndarray]:
    """`required_masks` for every step of training. It is for the caller to see that they allow an action."""
    source, shape = _source(env), required_masks(env).shape

    def read() -> np.ndarray:
        masks = source()
        is_flat = getattr(masks, "shape", None) == shape
        if is_flat or (type(masks) is list and (len(masks),) == shape and all(map(np.isscalar, masks[:1]))):
            return masks
        return required_masks(env) if masks is None else checked(masks, env.action_space, RunError)

    return read


def mask_in(holder: Any) -> Any:
    return holder.get(MASK_KEY) if isinstance(holder, Mapping) else None


def required_masks(env: gym.Env) -> np.ndarray:
    if (masks := action_masks(env)) is None:
        raise InputError.of("algo", NO_MASKS)
    return masks


def _categorical(space: spaces.Space) -> list[ActionPart]:
    return [part for part in action_parts(space) if part.sizes]


def checked(masks: Any, space: spaces.Space, error: Callable[[str], Exception]) -> np.ndarray:
    """`masks` are one array, or are laid out as the action is, with None or no entry for a part that has none."""
    parts = _categorical(space)
    sizes = [size for part in parts for size in part.sizes]
    if isinstance(masks, Mapping) or (isinstance(masks, list | tuple) and any(each is None for each in masks)):
        flags = np.hstack(list(_by_part(masks, space, error)))
    else:
        flags = _flat(masks)
        is_asked = np.repeat([not isinstance(p.space, spaces.Box) for p in parts], [sum(p.sizes) for p in parts])
        if len(flags) == is_asked.sum() < len(is_asked):  # a Box of integers need have none
            flags, given = ~is_asked, flags
            flags[is_asked] = given
    if len(flags) != sum(sizes):
        raise error(f"the action mask has {len(flags)} flags, but {space} needs {sum(sizes)}.")
    if not np.logical_or.reduceat(flags, np.cumsum([0, *sizes[:-1]])).all():
        raise error("the action mask allows no action. Allow one, or end the episode.")
    return flags


def _flat(masks: Any) -> np.ndarray:
    return (np.hstack(masks) if isinstance(masks, list | tuple) else np.ravel(masks)).astype(bool)


def _by_part(masks: Any, space: spaces.Space, error: Callable[[str], Exception]) -> Iterator[np.ndarray]:
    count = sum(sum(part.sizes) for part in _categorical(space))
    if masks is None:
        yield np.ones(count, bool)
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        children = dict(space.spaces) if isinstance(space, spaces.Dict) else dict(enumerate(space.spaces))
        given = masks if isinstance(masks, Mapping) else dict(enumerate(masks))
        if unknown := given.keys() - children.keys():
            raise error(f"the action mask has the part {unknown.pop()!r}, but the action's are {list(children)}.")
        for key, child in children.items():
            yield from _by_part(given.get(key), child, error)
    elif len(flags := _flat(masks)) == count:
        yield flags
    else:
        raise error(f"the action mask has {len(flags)} flags for {space}, which needs {count}.")


def sample_legal(space: spaces.Space, masks: np.ndarray | None) -> Any:
    if masks is None:
        return space.sample()
    parts = list(action_parts(space))
    allowed = iter(np.split(masks, np.cumsum([size for part in parts for size in part.sizes])))

    def sample(part: ActionPart) -> Any:
        picks = [part.space.np_random.choice(np.flatnonzero(next(allowed))) for _ in part.sizes]
        return part.to_env(np.array([picks]))[0] if picks else part.space.sample()

    return assembled(space, map(sample, parts))


def random_action(env: gym.Env) -> Any:
    """A legal one. A mask that does not fit is passed over."""
    try:
        masks = action_masks(env)
    except RunError:
        masks = None
    return sample_legal(env.action_space, masks)
