"""Builds a batched env, with as many rows as are wanted if its constructor can be told."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gymnasium.vector import VectorEnv

from pipeline.envs.batched.base import BatchedEnv
from pipeline.envs.batched.vector_env import VectorEnvAdapter
from pipeline.errors import InputError

Wrappers = list[tuple[str, Any, dict[str, Any]]]
ATARI = "ale_py.vector_env:AtariVectorEnv"
SIZE_ARGUMENTS = ("num_envs", "n_envs")
_STATISTICS = ("obs_rms", "ret_rms", "return_rms")
_NOT_BATCHED = (
    "native needs an env with a batched form, and this one has none. Name a VectorEnv or a VecEnv, register a "
    "vector_entry_point, or set env.vec=auto."
)


def is_batched(kind: Any) -> bool:
    """Returns whether `kind` is a subclass of `VectorEnv` or `VecEnv`, without importing SB3."""
    vec_env = getattr(sys.modules.get("stable_baselines3.common.vec_env"), "VecEnv", VectorEnv)
    return isinstance(kind, type) and issubclass(kind, VectorEnv | vec_env)


def _size_argument(constructor: Callable[..., Any]) -> inspect.Parameter | None:
    takes = inspect.signature(constructor).parameters
    return next((takes[name] for name in SIZE_ARGUMENTS if name in takes), None)


def needs_batch_size(constructor: Any, kwargs: dict[str, Any]) -> bool:
    """Returns whether the constructor can be seen to make a batch, without calling it."""
    with suppress(TypeError, ValueError):  # it has no signature
        argument = _size_argument(constructor)
        is_required = argument and argument.default is argument.empty and argument.name not in kwargs
        return is_batched(constructor) or bool(is_required and not isinstance(constructor, type))
    return False


def make_atari_batch(
    constructor: Any, kwargs: dict[str, Any], size: int, limit: int | None, cores: int, wrappers: Wrappers
) -> BatchedEnv:
    """Builds ALE's vector env for an Atari id. `limit` counts frames, since those are that id's steps."""
    from pipeline.envs.batched.atari import AtariWrapperAdapter

    frames = {"max_num_frames_per_episode": limit} if limit else {}
    return AtariWrapperAdapter(constructor, kwargs | frames | {"num_envs": size, "num_threads": cores}, wrappers)


def make_batch(constructor: Any, kwargs: dict[str, Any], size: int, limit: int | None, cores: int = 1) -> BatchedEnv:
    """Builds a batched env, with `size` rows if it can be resized. `limit` is the most steps in an episode."""
    if isinstance(constructor, type) and not is_batched(constructor):
        raise InputError.of("env.vec", _NOT_BATCHED)
    if f"{getattr(constructor, '__module__', '')}:{getattr(constructor, '__name__', '')}" == ATARI:
        from pipeline.envs.batched.atari import AtariAdapter

        frames = {"max_num_frames_per_episode": limit * kwargs.get("frameskip", 4)} if limit else {}
        return AtariAdapter(constructor, {"num_threads": cores} | _sized(constructor, kwargs, size) | frames)
    kwargs = _sized(constructor, kwargs, size)
    if limit and "max_episode_steps" not in inspect.signature(constructor).parameters:
        fix = "Give its constructor a max_episode_steps argument, or truncate episodes in the env and remove this."
        raise InputError.of("env.max_episode_steps", f"a batched env must keep its own time limit. {fix}")
    batch = _adapted(constructor(**kwargs | ({"max_episode_steps": limit} if limit else {})))
    batch.is_resizable = _size_argument(constructor) is not None
    if batch.is_resizable and batch.num_envs != size:
        fix = "Set self.num_envs to that."
        raise InputError.of("env", f"it was asked for {size} envs, and has {batch.num_envs}. {fix}")
    return batch


def _sized(constructor: Any, kwargs: dict[str, Any], size: int) -> dict[str, Any]:
    argument = _size_argument(constructor)
    if argument and argument.name in kwargs:
        raise InputError.of(f"env.kwargs.{argument.name}", "a batch's size is env.n_envs. Set that in its place.")
    return kwargs | ({argument.name: size} if argument else {})


def _refuse_supersuit(env: Any) -> None:
    """Refuses SuperSuit's batches. They cannot be seeded, end episodes at a time limit, and count agents as envs."""
    layer = env
    while layer is not None and not type(layer).__module__.startswith("supersuit."):
        layer = vars(layer).get("venv")
    if layer is not None:
        fix = (
            "Name the PettingZoo parallel env, or the Gymnasium env, that it was made from, and set env.n_envs. "
            "SuperSuit's other wrappers can stay on that env."
        )
        raise InputError.of("env", f"it is one of SuperSuit's vector envs, which cannot be seeded or scored. {fix}")


def _adapted(env: Any) -> BatchedEnv:
    _refuse_supersuit(env)
    batch: BatchedEnv
    if isinstance(env, VectorEnv):
        batch = VectorEnvAdapter(env)
    elif is_batched(type(env)):
        from pipeline.envs.batched.vec_env import VecEnvAdapter  # SB3 is imported only where it is used

        batch = VecEnvAdapter(env)
    else:
        raise InputError.of("env.vec", _NOT_BATCHED)
    if any(map(batch.has_attr, _STATISTICS)):
        batch.close()
        fault = "it normalises by running statistics, which no stored agent or score would allow for"
        raise InputError.of("env", f"{fault}. Remove that wrapper, and set env.normalize=true.")
    return batch
