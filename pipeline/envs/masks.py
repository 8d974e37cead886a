"""Finds which actions are legal now: from `action_masks()`, or an `action_mask` in the info or the observation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from pipeline.envs.mask_formats import MASK_KEY, categorical_parts, checked, mask_in, sample_legal
from pipeline.envs.spaces import JointSpace
from pipeline.envs.wrappers.episode_statistics import EpisodeStatistics
from pipeline.envs.wrappers.wrapper_state import layers
from pipeline.errors import InputError, RunError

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
    """Returns a flag for each choice, in MaskablePPO's layout, or None if the env has no masks."""
    space = env.action_space
    if isinstance(space, JointSpace) or not categorical_parts(space):
        return None
    return None if (masks := _source(env)()) is None else checked(masks, space, RunError)


def _source(env: gym.Env) -> Callable[[], Any]:
    """Returns a function that gives the env's current masks, unchecked, or None if it has none."""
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
    """Returns a quick form of `required_masks` for training. The caller must check that the masks allow an action."""
    source, shape = _source(env), required_masks(env).shape

    def read() -> np.ndarray:
        masks = source()
        is_flat = getattr(masks, "shape", None) == shape
        if is_flat or (type(masks) is list and (len(masks),) == shape and all(map(np.isscalar, masks[:1]))):
            return masks
        return required_masks(env) if masks is None else checked(masks, env.action_space, RunError)

    return read


def required_masks(env: gym.Env) -> np.ndarray:
    if (masks := action_masks(env)) is None:
        raise InputError.of("algo", NO_MASKS)
    return masks


def masks_for(env: gym.Env, agent: Any) -> Any:
    """Returns an agent's masks. `agent` is None in a single-agent env. Among several, one with no masks gets True."""
    if agent is None:
        return required_masks(env)
    return True if (masks := env.unwrapped.masks_of(agent)) is None else masks  # type: ignore[attr-defined]


def legal_action(env: Any, space: Any, on_fault: Callable[[RunError], None] = lambda _: None) -> Any:
    """Draws a legal action from `space`, which is the env's or a copy. A mask that does not fit is ignored."""

    def read(source: Callable[[], np.ndarray | None]) -> np.ndarray | None:
        try:
            return source()
        except RunError as error:
            on_fault(error)
            return None

    if not isinstance(space, JointSpace):
        return sample_legal(space, read(partial(action_masks, env)))
    game = env.unwrapped
    return {agent: sample_legal(space[agent], read(partial(game.masks_of, agent))) for agent in game.inner.agents}


def random_action(env: gym.Env) -> Any:
    return legal_action(env, env.action_space)
