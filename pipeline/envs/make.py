"""Builds one env from its description: the env itself, a time limit, the scorer, then the user's wrappers."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym

from pipeline.envs.generators import PrivateGenerators
from pipeline.envs.scorer import Scorer
from pipeline.errors import InputError, describe, suggest
from pipeline.seeds import derive
from pipeline.spec import EnvSpec
from pipeline.usercode import EXTRAS, UserCode, install_hint, split

_OWN_ENV = "For an env of your own, write env.id=file.py:Class, module:Class or module:Registered-v0."


@dataclass(frozen=True)
class EnvFactory:
    """Makes instances of one env. It can be sent to another process.

    `registered` carries a registration that only the sending process has, such as one made in a notebook.
    """

    spec: EnvSpec
    code: UserCode = field(default_factory=UserCode)
    registered: gym.envs.registration.EnvSpec | None = None

    def __call__(self, seed: int | None = None) -> gym.Env:
        """With a `seed`, an env that draws from the global generators gets private ones, seeded from it."""
        target = self.registered or resolve(self.spec.id, self.code)
        wrappers = [(name, self._wrapper(name), kwargs) for name, kwargs in self.spec.wrapper_calls]
        build = partial(self._build, target, wrappers)
        if seed is None:
            return build()
        origins = [getattr(target, "entry_point", target), *(wrapper for _, wrapper, _ in wrappers)]
        env = build() if all(map(_keeps_to_own_generator, origins)) else PrivateGenerators(build, seed)
        env.action_space.seed(derive(seed, "action space"))
        return env

    def _wrapper(self, reference: str) -> Callable[..., gym.Env]:
        try:
            return self.code.load(reference if split(reference)[0] else f"gymnasium.wrappers:{reference}")
        except InputError as error:
            raise InputError(f"env.wrappers: {error}") from error

    def _build(self, target: Any, wrappers: list[tuple[str, Any, dict[str, Any]]]) -> gym.Env:
        env: gym.Env = Scorer(_construct(target, self.spec))
        for reference, wrapper, kwargs in wrappers:
            try:
                env = wrapper(env, **kwargs)
            except Exception as error:
                raise InputError(f"env.wrappers: {reference} raised {describe(error)}") from error
        return env


def resolve(env_id: str, code: UserCode) -> Any:
    """Gymnasium's registration of an id, or the class or function that it names."""
    try:
        if ":" not in env_id:
            return _registration(env_id)
        module, name = code.module(env_id), split(env_id)[1]
        if name in gym.registry or (not hasattr(module, name) and not name.isidentifier()):
            return _registration(name)
        return code.load(env_id)
    except InputError as error:
        raise InputError(f"env.id: {error}") from error


def _registration(env_id: str) -> gym.envs.registration.EnvSpec:
    if env_id in gym.registry:
        return gym.registry[env_id]
    if env_id.endswith(".py"):
        raise InputError(f"{env_id} names a file but nothing in it. Write {env_id}:Class.")
    name = re.sub(r"-v\d+$", "", env_id).casefold()
    versions = [spec for spec in gym.registry.values() if spec.id.rpartition("-v")[0].casefold() == name]
    if versions:
        current = max(versions, key=lambda spec: spec.version or 0)
        raise InputError(f"{env_id} is not registered. The current version is {current.id}.")
    raise InputError(f"{env_id} is not registered. {suggest(env_id, gym.registry, otherwise=_OWN_ENV)}")


def _keeps_to_own_generator(origin: Any) -> bool:
    module = origin if isinstance(origin, str) else getattr(origin, "__module__", "")
    return module.startswith(("gymnasium.", "stable_baselines3."))


def _construct(target: Any, spec: EnvSpec) -> gym.Env:
    registered = isinstance(target, gym.envs.registration.EnvSpec)
    try:
        if registered:
            limit = spec.max_episode_steps
            return gym.make(target, max_episode_steps=limit, disable_env_checker=True, **spec.kwargs)
        env = target(**spec.kwargs)
    except Exception as error:
        raise InputError(*_explain(error, target, spec)) from error
    if not isinstance(env, gym.Env):
        raise InputError(f"env.id: {spec.id} gave a {type(env).__name__}. It must give a gymnasium.Env.")
    return gym.wrappers.TimeLimit(env, spec.max_episode_steps) if spec.max_episode_steps else env


def _explain(error: Exception, target: Any, spec: EnvSpec) -> list[str]:
    """Why the constructor failed, in terms of the config where that is the cause."""
    missing = error if isinstance(error, ImportError) else error.__cause__
    if isinstance(missing, ImportError) and (extra := EXTRAS.get((missing.name or "").partition(".")[0])):
        return [f"env.id: {spec.id} needs the {extra} extra. {install_hint(extra)}"]
    problems = _misfit_kwargs(target, spec) if isinstance(error, TypeError) else []
    return problems or [f"env: building {spec.id} raised {describe(error)}"]


def _misfit_kwargs(target: Any, spec: EnvSpec) -> list[str]:
    constructor = getattr(target, "entry_point", target)
    if isinstance(constructor, str):
        constructor = gym.envs.registration.load_env_creator(constructor)
    if not callable(constructor):
        return [f"env.id: {spec.id} is neither a class nor a function. {_OWN_ENV}"]
    parameters = inspect.signature(constructor).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    given = getattr(target, "kwargs", {}) | spec.kwargs
    problems = [
        f"env.kwargs.{name}: {spec.id} requires this argument. Set it."
        for name, parameter in named.items()
        if parameter.default is parameter.empty and name not in given
    ]
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        for key in sorted(spec.kwargs.keys() - named.keys()):
            fix = suggest(key, named) if named else "It takes none."
            problems.append(f"env.kwargs.{key}: {spec.id} takes no such argument. {fix}")
    return problems
