"""The forms that an action mask may have, and the one flat array that all become."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from pipeline.envs.actions import ActionPart, action_parts, assembled

MASK_KEY = "action_mask"


def mask_in(holder: Any) -> Any:
    return holder.get(MASK_KEY) if isinstance(holder, Mapping) else None


def categorical_parts(space: spaces.Space) -> list[ActionPart]:
    return [part for part in action_parts(space) if part.sizes]


def checked(masks: Any, space: spaces.Space, error: Callable[[str], Exception]) -> np.ndarray:
    """Returns the masks as one flat array of flags, or raises `error` if they do not fit or allow no action.

    `masks` are one array, or are laid out as the action is, with None or no entry for a part that has none.
    """
    parts = categorical_parts(space)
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
    count = sum(sum(part.sizes) for part in categorical_parts(space))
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
