"""Builds one env from its description: the env itself, a time limit, the scorer, then the user's wrappers."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.envs.registration import load_env_creator

from pipeline.envs.generators import PrivateGenerators, Probation
from pipeline.envs.ids import OWN_ENV, resolve, successor
from pipeline.envs.modernise import modernised
from pipeline.envs.scorer import Scorer
from pipeline.errors import InputError, describe, suggest
from pipeline.seeds import derive
from pipeline.spec import EnvSpec, calls
from pipeline.usercode import UserCode, split
from pipeline.usercode.extras import install_hint


@dataclass(frozen=True)
class EnvFactory:
    """Makes instances of one env. It can be sent to another process.

    `registered` carries a registration that only the sending process has, such as one made in a notebook.
    """

    spec: EnvSpec
    code: UserCode = field(default_factory=UserCode)
    registered: Registration | None = None

    def __call__(self, seed: int | None = None, probation: Probation | None = None) -> gym.Env:
        """With a `seed`, an env that draws from the global generators gets private ones, seeded from it."""
        target = self.registered or resolve(self.spec.id, self.code)
        wrappers = [(name, self._wrapper(name), kwargs) for name, kwargs in calls(self.spec.wrappers)]
        build = partial(self._build, target, wrappers)
        if seed is None:
            return build()
        origins = [getattr(target, "entry_point", target), *(wrapper for _, wrapper, _ in wrappers)]
        env = (
            build() if all(map(_is_well_behaved, origins)) else PrivateGenerators(build, seed, probation or Probation())
        )
        env.action_space.seed(derive(seed, "action space"))
        return env

    def _wrapper(self, reference: str) -> Callable[..., gym.Env]:
        try:
            home = "stable_baselines3.common.atari_wrappers" if reference == "AtariWrapper" else "gymnasium.wrappers"
            return self.code.load(reference if split(reference)[0] else f"{home}:{reference}")
        except InputError as error:
            raise InputError(f"env.wrappers: {error}") from error

    def _build(self, target: Any, wrappers: list[tuple[str, Any, dict[str, Any]]]) -> gym.Env:
        with self.code.active(*([self.spec.id] if ":" in self.spec.id else [])):
            env: gym.Env = Scorer(_construct(target, self.spec))
        for reference, wrapper, kwargs in wrappers:
            try:
                env = wrapper(env, **kwargs)
            except Exception as error:
                hint = install_hint("cv2") if "opencv" in str(error) else ""
                raise InputError(f"env.wrappers: {reference} raised {describe(error)} {hint}".rstrip()) from error
        return env


def _is_well_behaved(origin: Any) -> bool:
    """These libraries keep to today's API, and to their envs' own generators."""
    module = origin if isinstance(origin, str) else getattr(origin, "__module__", "")
    return module.startswith(("gymnasium.", "stable_baselines3.", "sb3_contrib.", "ale_py.", "minigrid."))


def _constructor(target: Any) -> Any:
    entry_point = getattr(target, "entry_point", target)
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def _construct(target: Any, spec: EnvSpec) -> gym.Env:
    def make(**kwargs: Any) -> gym.Env:
        return modernised(_constructor(target), kwargs, spec.id)

    limit = spec.max_episode_steps
    try:
        if not isinstance(target, Registration):
            return gym.wrappers.TimeLimit(make(**spec.kwargs), limit) if limit else make(**spec.kwargs)
        registration = target if _is_well_behaved(target.entry_point) else replace(target, entry_point=make)
        registration = replace(registration, order_enforce=False, disable_env_checker=True)  # a cost at each step
        return gym.make(registration, max_episode_steps=limit, **spec.kwargs)
    except InputError:
        raise
    except Exception as error:
        raise InputError(*_explain(error, target, spec)) from error


def _explain(error: Exception, target: Any, spec: EnvSpec) -> list[str]:
    """Why the constructor failed, in terms of the config where that is the cause."""
    missing = error if isinstance(error, ImportError) else error.__cause__
    if isinstance(missing, ImportError) and (hint := install_hint(missing.name)):
        return [f"env.id: {spec.id} needs {missing.name}. {hint}"]
    if isinstance(missing, ImportError) and (fix := successor(spec.id)):
        return [f"env.id: {spec.id} is retired. {fix}"]
    problems = _misfit_kwargs(target, spec) if isinstance(error, TypeError) else []
    return problems or [f"env: building {spec.id} raised {describe(error)}"]


def _misfit_kwargs(target: Any, spec: EnvSpec) -> list[str]:
    if not callable(constructor := _constructor(target)):
        return [f"env.id: {spec.id} is neither a class nor a function. {OWN_ENV}"]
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
