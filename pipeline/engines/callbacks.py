"""What every collector gives a callback, and whether a callback's code uses more than that.

SB3's collectors give more. Ours, which are the fused engine's and the one for several agents, give just this.
"""

import ast
import dis
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback, CallbackList, EventCallback

# A callback may set these on its model, and the next update follows them.
HYPERPARAMETERS = (
    *("learning_rate", "lr_schedule", "batch_size", "n_epochs", "max_grad_norm", "tau"),
    *("ent_coef", "vf_coef", "clip_range", "clip_range_vf", "target_kl", "target_entropy", "action_noise"),
    *("exploration_rate", "exploration_schedule", "gradient_steps", "learning_starts"),
)
# What may be used of each of these attributes of a callback. Anything else, or passing one on, needs SB3's collector.
_SUPPORTED = {
    "model": {
        *("num_timesteps", "n_envs", "observation_space", "action_space", "device", "seed", "logger", "predict"),
        *("ep_info_buffer", "ep_success_buffer", "_episode_num", "_n_updates", "_current_progress_remaining"),
        *("_total_timesteps", *HYPERPARAMETERS),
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
_READ_ONLY = ("new_obs", "dones", "actions", "clipped_actions", "buffer_actions")
_PLUMBING = {*BaseCallback.__mro__, EventCallback, CallbackList}
_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


def listed(callback: Any) -> list[Any]:
    """Returns a list of the callbacks in the argument of `learn`, which may be one callback, a list or None."""
    return callback if isinstance(callback, list) else [callback] * bool(callback)


def need_every_step(callback: Any) -> bool:
    """Returns whether any of the callbacks given to `learn` must be called at every step, with its locals."""
    return any(getattr(each, "needs_every_step", True) for each in listed(callback))


def unsupported_uses(callback: BaseCallback) -> Iterator[str]:
    """Yields each use that the callback makes of something that only SB3's collectors give, such as `model.policy`."""
    return (use for code in _code_of(callback) for use in (*_unsupported_in(code), *_writes_in(code)))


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


def _writes_in(code: CodeType) -> Iterator[str]:
    """Yields each assignment into an array of which a callback gets only a copy, even through another variable."""
    nodes: list[Any] = []
    with suppress(OSError, SyntaxError):  # a write that goes unseen raises in training
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(code))))) if "locals" in code.co_names else []
    aliases: dict[str, str | None] = {}

    def array_in(node: ast.AST) -> str | None:
        match node:
            case ast.Subscript(ast.Attribute(attr="locals"), ast.Constant(str(key))) | ast.Call(
                ast.Attribute(ast.Attribute(attr="locals"), "get"), [ast.Constant(str(key)), *_]
            ):
                return key if key in _READ_ONLY else None
            case ast.Subscript(value):
                return array_in(value)
        return aliases.get(node.id) if isinstance(node, ast.Name) else None

    for node in (node for node in nodes if isinstance(node, ast.Assign)):
        sides = node.targets[0], node.value
        pairs = zip(*(side.elts for side in sides), strict=False) if {*map(type, sides)} == {ast.Tuple} else [sides]  # type: ignore[attr-defined]
        aliases |= {name.id: array_in(value) for name, value in pairs if isinstance(name, ast.Name)}
    written: list[ast.expr] = [node.target for node in nodes if isinstance(node, ast.AugAssign)]
    written += [node.value for node in nodes if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)]
    return (f"locals[{name!r}] by writing into it" for name in map(array_in, written) if name)


def _code_of(callback: BaseCallback) -> Iterator[CodeType]:
    """Yields the code of the callback, of what it holds, and of what that code names in its own module."""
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
