"""Resolves `env.id` to Gymnasium's or PettingZoo's registration of it, or to the class or function that it names."""

import re
import sys
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration

from pipeline.errors import InputError, suggest, under_key
from pipeline.spec import env_family
from pipeline.usercode import UserCode, split

OWN_ENV = "For an env of your own, write env.id=file.py:Class, module:Class or module:Registered-v0."
_PACKAGES = {"atari": "ale_py", "minigrid": "minigrid", "mpe": "mpe2"}  # importing one registers its family's ids
_PETTINGZOO = ("atari/", "butterfly/", "classic/", "sisl/")
_LIBRARIES = ("gymnasium.", "stable_baselines3.", "sb3_contrib.", "ale_py.", "minigrid.", "pettingzoo.", "mpe2.")


def is_from_known_library(origin: Any) -> bool:
    """Returns whether it is from a library whose envs use today's API and their own generators, and share nothing."""
    module = origin if isinstance(origin, str) else getattr(origin, "__module__", "")
    return module.startswith(_LIBRARIES)


def resolve(env_id: str, code: UserCode) -> Any:
    with under_key("env.id"):
        if ":" not in env_id:
            return _registration(env_id, code)
        module, name = code.module(env_id), split(env_id)[1]
        if hasattr(module, name) or (name.isidentifier() and name not in gym.registry):
            return code.load(env_id)
        return _registration(name, code)


def _registration(env_id: str, code: UserCode) -> Any:
    package = "pettingzoo" if env_id.startswith(_PETTINGZOO) else _PACKAGES.get(env_family(env_id) or "")
    if env_id not in gym.registry and package:
        code.module(f"{package}:{env_id}")
    parallel, turn_based = (getattr(sys.modules.get("pettingzoo"), f"{k}_registry", {}) for k in ("parallel", "aec"))
    if found := gym.registry.get(env_id) or _in_old_gym(env_id) or parallel.get(env_id):
        return found
    if env_id in turn_based:
        return turn_based[env_id]
    if env_id.endswith(".py"):
        raise InputError(f"{env_id} names a file but nothing in it. Write {env_id}:Class.")
    fix = successor(env_id) or suggest(env_id, [*gym.registry, *parallel], otherwise=OWN_ENV)
    raise InputError(f"{env_id} is not registered. {fix}")


def _in_old_gym(env_id: str) -> Registration | None:
    """Returns the id's registration in the old `gym` package, where a user's module may have put it, or None."""
    registry = getattr(getattr(sys.modules.get("gym"), "envs", None), "registry", {})
    if (old := getattr(registry, "env_specs", registry).get(env_id)) is None:
        return None
    kwargs = getattr(old, "kwargs", None) or getattr(old, "_kwargs", {})
    return Registration(env_id, old.entry_point, max_episode_steps=old.max_episode_steps, kwargs=kwargs)


def successor(env_id: str) -> str | None:
    """Returns a sentence that names what replaced a retired id, or None."""
    name = re.sub(r"-v\d+$", "", env_id)
    if env_family(env_id) == "atari":
        game = re.sub(r"^ALE/|-ram|NoFrameskip|Deterministic", "", name)
        if f"ALE/{game}-v5" in gym.registry and env_id != f"ALE/{game}-v5":
            return f"It is now env.id=ALE/{game}-v5{' env.kwargs.obs_type=ram' if '-ram' in name else ''}."
    versions = [spec for spec in gym.registry.values() if spec.id.rpartition("-v")[0].casefold() == name.casefold()]
    current = max(versions, key=lambda spec: spec.version or 0, default=None)
    return f"The current version is {current.id}." if current and current.id != env_id else None
