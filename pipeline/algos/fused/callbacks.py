"""Tells from a callback's code whether the fused engine has all that it uses."""

import dis
import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EventCallback

# What may be used of each of these attributes of a callback. Anything else, or passing one on, needs SB3's engine.
_SUPPORTED = {
    "model": {
        *("num_timesteps", "n_envs", "observation_space", "action_space", "device", "seed", "logger", "predict"),
        *("ep_info_buffer", "ep_success_buffer", "_episode_num", "_n_updates", "_current_progress_remaining"),
        *("_total_timesteps", "learning_rate", "lr_schedule", "batch_size", "n_epochs", "max_grad_norm", "tau"),
        *("ent_coef", "vf_coef", "clip_range", "clip_range_vf", "target_kl", "target_entropy", "action_noise"),
        *("exploration_rate", "exploration_schedule", "gradient_steps", "learning_starts"),
    },
    "training_env": {
        *("num_envs", "observation_space", "action_space"),
        *("get_attr", "set_attr", "has_attr", "env_method", "env_is_wrapped"),
    },
    "locals": {
        *("new_obs", "rewards", "dones", "infos", "actions", "total_timesteps", "tb_log_name"),
        *("clipped_actions", "n_steps", "n_rollout_steps", "iteration"),
        *("buffer_actions", "num_collected_steps", "num_collected_episodes"),
    },
}
_PLUMBING = {*BaseCallback.__mro__, EventCallback, CallbackList}
_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


def unsupported_use(callback: BaseCallback) -> str | None:
    """The first, such as `model.policy`."""
    return next((use for code in _code_of(callback) for use in _unsupported_in(code)), None)


def _unsupported_in(code: CodeType) -> Iterator[str]:
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("EXTENDED_ARG", "COPY", "DUP_TOP")]
    for index, step in enumerate(steps):
        if step.opname not in _LOADS or step.argval not in _SUPPORTED:
            continue
        name, following = step.argval, steps[index + 1]
        if name == "locals":
            key = steps[index + 2] if following.opname in _LOADS and following.argval == "get" else following
            if key.opname != "CONTAINS_OP" and not (key.opname == "LOAD_CONST" and key.argval in _SUPPORTED[name]):
                yield f"locals[{key.argval!r}]" if key.opname == "LOAD_CONST" else "locals as a whole"
        elif following.opname not in (*_LOADS, "STORE_ATTR"):
            yield f"{name} as a whole"
        elif following.argval not in _SUPPORTED[name]:
            yield f"{name}.{following.argval}"


def _code_of(callback: BaseCallback) -> Iterator[CodeType]:
    """That of its class and of what it holds, and of the functions and classes that those name in their own modules."""
    pending: list[Any] = [callback]
    seen: dict[int, Any] = {}
    while pending:
        if id(found := pending.pop()) in seen:
            continue
        seen[id(found)] = found
        if inspect.isfunction(found):
            pending.append(getattr(found, "__wrapped__", None))
            for code in _nested(found.__code__):
                yield code
                named = [found.__globals__.get(name) for name in code.co_names]
                pending += [each for each in named if getattr(each, "__module__", None) == found.__module__]
        else:
            pending += _members(found, type(callback).__module__)


def _members(found: Any, module: str) -> list[Any]:
    if isinstance(found, type):
        return [member for kind in found.__mro__ if kind not in _PLUMBING for member in vars(kind).values()]
    if isinstance(found, BaseCallback) or type(found).__module__ == module:
        return [type(found), *getattr(found, "__dict__", {}).values()]
    if isinstance(found, property):
        return [found.fget, found.fset]
    return list(found) if isinstance(found, list | tuple) else [getattr(found, "__func__", None)]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
