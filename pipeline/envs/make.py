"""Builds one env from its description: the env, a time limit, episode statistics, then the user's wrappers."""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec as Registration
from gymnasium.envs.registration import load_env_creator

from pipeline.envs.batched.base import BatchedEnv
from pipeline.envs.batched.make import (
    ATARI,
    SIZE_ARGUMENTS,
    Wrappers,
    is_batched,
    make_atari_batch,
    make_batch,
    needs_batch_size,
)
from pipeline.envs.batched.row import BatchRow
from pipeline.envs.ids import OWN_ENV, is_from_known_library, resolve, successor
from pipeline.envs.masks import LatestStep
from pipeline.envs.multi_agent.adapter import MultiAgentAdapter
from pipeline.envs.multi_agent.agent_spaces import find_agent_spaces
from pipeline.envs.multi_agent.dict_style import as_known_api
from pipeline.envs.stalls import watch_for_stalls, watched
from pipeline.envs.wrappers.arguments import functions_in
from pipeline.envs.wrappers.episode_statistics import EpisodeStatistics
from pipeline.envs.wrappers.gym_compatibility import constructed, with_gymnasium_api
from pipeline.envs.wrappers.isolated_rng import IsolatedRNG, RNGUsage
from pipeline.envs.wrappers.training import PenalizedReward, RandomAttributes
from pipeline.envs.wrappers.working_directory import WorkingDirectory
from pipeline.errors import InputError, Problem, describe, suggest, under_key
from pipeline.secrets import revealed
from pipeline.seeds import derive
from pipeline.spec import EnvSpec, JobSpec, calls
from pipeline.spec.env import SENSORS
from pipeline.storage import workspace
from pipeline.storage.workspace import with_relocated_paths
from pipeline.usercode import UserCode, split
from pipeline.usercode.code import folder_after_import
from pipeline.usercode.extras import install_hint

_PARALLEL_WRAPPERS = "An env with several agents takes wrappers that keep PettingZoo's parallel API."


@dataclass(frozen=True)
class EnvFactory:
    """Makes instances of one env. It can be sent to another process.

    `registered` carries a registration that only the sending process has, such as one made in a notebook.
    `outer` has wrappers that go around all others.
    """

    spec: EnvSpec
    code: UserCode = field(default_factory=UserCode)
    registered: Registration | None = None
    outer: tuple[Callable[[gym.Env], gym.Env], ...] = ()

    @classmethod
    def for_training(cls, job: JobSpec, code: UserCode) -> "EnvFactory":
        outer: list[Any] = [partial(RandomAttributes, ranges=job.env.randomize)] if job.env.randomize else []
        outer += [partial(PenalizedReward, constraints=job.eval.constraints)] if job.train.constrained else []
        return cls(job.env, code, outer=tuple(outer))

    def __call__(self, seed: int | None = None, usage: RNGUsage | None = None) -> gym.Env:
        """Builds one env. With a `seed`, a user's env gets its own working directory and seeded global generators."""
        env = self._isolated(self._build, seed, usage)
        if seed is None:
            return env
        env = LatestStep(env) if self.spec.wrappers and not self.is_from_known_libraries else env
        for wrapper in self.outer:
            env = wrapper(env)
        env.action_space.seed(derive(seed, "action space"))
        return env

    def batch(self, seed: int, size: int, cores: int = 1) -> gym.Env:
        """Builds the env's batched form, as a `BatchedEnv` in our wrappers. Its size may differ from `size`."""
        return self._isolated(partial(self._build_batch, size, cores), seed, None)

    def _isolated(
        self, builder: Callable[[Any, Wrappers], gym.Env], seed: int | None, usage: RNGUsage | None
    ) -> gym.Env:
        build, folder = partial(builder, *self.import_code()), folder_after_import(self.spec.id)
        with self.code.active(*([self.spec.id] if ":" in self.spec.id else [])):
            if seed is None:
                os.chdir(folder or ".")  # for a user's own loop, as a plain import would have
                return build()
            watch_for_stalls()
            if self.is_from_known_libraries:
                return build()
            return IsolatedRNG(partial(WorkingDirectory, build, folder), seed, usage or RNGUsage())

    @property
    def is_from_known_libraries(self) -> bool:
        target, wrappers = self.import_code()
        origins = [getattr(target, "entry_point", target), *(wrapper for _, wrapper, _ in wrappers)]
        origins += [value for _, _, kwargs in wrappers for value in kwargs.values() if inspect.isfunction(value)]
        return all(map(is_from_known_library, origins))

    def import_code(self) -> tuple[Any, Wrappers]:
        """Returns the env's registration or constructor, and each wrapper with its name and kwargs."""
        target = self.registered or resolve(self.spec.id, self.code)
        wrappers: Wrappers = []
        for name, kwargs in calls(self.spec.wrappers):
            named = functions_in(wrapper := self._wrapper(name), kwargs)
            with under_key("env.wrappers"):
                functions = {key: self.code.load(reference) for key, reference in named.items()}
            wrappers.append((name, wrapper, _as_given(kwargs) | functions))
        return target, wrappers

    def wrapper_functions(self) -> list[str]:
        """Returns the references to functions among the wrappers' arguments."""
        named = (functions_in(self._wrapper(name), kwargs) for name, kwargs in calls(self.spec.wrappers))
        return [reference for each in named for reference in each.values()]

    def default_paths(self) -> dict[str, str]:
        """Returns the env's default and registered arguments that name a file or a folder."""
        target, _ = self.import_code()
        if is_from_known_library(getattr(target, "entry_point", target)):
            return {}
        given = _default_kwargs(target).items()
        return {name: str(value) for name, value in given if isinstance(value, str | Path) and os.path.exists(value)}  # noqa: PTH110 (never raises)

    def _wrapper(self, reference: str) -> Callable[..., gym.Env]:
        with under_key("env.wrappers"):
            home = "stable_baselines3.common.atari_wrappers" if reference == "AtariWrapper" else "gymnasium.wrappers"
            home = "pipeline.envs.wrappers.sensors" if reference in SENSORS else home
            return self.code.load(reference if split(reference)[0] else f"{home}:{reference}")

    def _spec_for(self, target: Any) -> EnvSpec:
        """Returns the spec with the arguments that the env's constructor gets in this process."""
        return self.spec.replace(kwargs=_moved_defaults(target) | _as_given(self.spec.kwargs))

    @watched("its constructor")
    def _build(self, target: Any, wrappers: Wrappers) -> gym.Env:
        bare = _construct(target, self._spec_for(target))
        env: Any = EpisodeStatistics(bare) if isinstance(bare, gym.Env) else bare
        for reference, wrapper, kwargs in wrappers:
            try:
                env = wrapper(env, **kwargs)
            except Exception as error:
                hint = install_hint("cv2") if "opencv" in str(error) else ""
                hint = hint if isinstance(bare, gym.Env) else _PARALLEL_WRAPPERS
                raise InputError.of("env.wrappers", f"{reference} raised {describe(error)} {hint}".rstrip()) from error
        if isinstance(bare, gym.Env):
            return env
        if (wrapped := bare if env is bare else _as_parallel(env, None)) is None:
            raise InputError.of("env.wrappers", f"they leave an env with one agent. {_PARALLEL_WRAPPERS}")
        return EpisodeStatistics(MultiAgentAdapter(wrapped, bare, self.spec.info_keys))

    @watched("its constructor")
    def _build_batch(self, size: int, cores: int, target: Any, wrappers: Wrappers) -> gym.Env:
        spec = self._spec_for(target)
        kwargs, limit = _registered_kwargs(target) | spec.kwargs, _limit(target, spec)
        is_atari_id = getattr(target, "entry_point", None) == "ale_py.env:AtariEnv"
        constructor = constructor_of(ATARI if is_atari_id else getattr(target, "vector_entry_point", None) or target)
        with _explained(constructor, spec):
            if is_atari_id:
                return make_atari_batch(constructor, kwargs, size, limit, cores, wrappers)
            if wrappers or getattr(target, "additional_wrappers", None):
                fix = (
                    "Apply vector wrappers in a function that returns the env. env.normalize and env.frame_stack work."
                )
                raise InputError.of("env.wrappers", f"they wrap single envs, and so cannot wrap a batch. {fix}")
            return make_batch(constructor, kwargs, size, limit, cores)


def _as_given(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Returns the arguments as the user's code gets them in this process."""
    return with_relocated_paths(revealed(kwargs))


def _default_kwargs(target: Any) -> dict[str, Any]:
    values: dict[str, Any] = {}
    with suppress(TypeError, ValueError):  # it has no signature
        values = {name: each.default for name, each in inspect.signature(constructor_of(target)).parameters.items()}
    return values | _registered_kwargs(target)


def _moved_defaults(target: Any) -> dict[str, Any]:
    """Returns the default arguments that name a file of the driver's, changed to a Dask worker's copy of it."""
    defaults = _default_kwargs(target).items() if workspace.ROOT in os.environ else ()
    moved = ((name, own, with_relocated_paths(str(own))) for name, own in defaults if isinstance(own, str | Path))
    return {name: type(own)(path) for name, own, path in moved if path != str(own)}


def constructor_of(target: Any) -> Any:
    entry_point = getattr(target, "entry_point", target) or target.vector_entry_point
    return load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def _registered_kwargs(target: Any) -> dict[str, Any]:
    if not hasattr(target, "entry_point"):
        return {}
    cycles = getattr(target, "max_cycles", None)  # PettingZoo's
    return ({"max_cycles": cycles} if cycles else {}) | deepcopy(target.kwargs)


def _limit(target: Any, spec: EnvSpec) -> int | None:
    return spec.max_episode_steps or (target.max_episode_steps if isinstance(target, Registration) else None)


def _construct(target: Any, spec: EnvSpec) -> Any:
    """Builds a Gymnasium env or, if the env has several agents, a `ParallelEnvAdapter`."""
    limit, kwargs = _limit(target, spec), _registered_kwargs(target) | spec.kwargs
    with _explained(target, spec):
        if isinstance(target, Registration):
            target = replace(target, order_enforce=False, disable_env_checker=True)  # a cost at each step
            if is_from_known_library(target.entry_point):
                return gym.make(target, max_episode_steps=spec.max_episode_steps, **spec.kwargs)
        if needs_batch_size(constructor := constructor_of(target), kwargs):
            return _one_of(make_batch(constructor, kwargs, 1, limit), limit)
        env, mode = constructed(constructor, dict(kwargs))
        if is_batched(type(env)):  # from a function, whose result alone shows that
            env.close()
            return _one_of(make_batch(constructor, kwargs, 1, limit), limit)
        if parallel := _as_parallel(env, limit):
            return parallel
        env = with_gymnasium_api(env, mode, spec.id)
        if isinstance(target, Registration):
            return gym.make(replace(target, entry_point=lambda **_: env), max_episode_steps=limit, **spec.kwargs)
        return gym.wrappers.TimeLimit(env, limit) if limit else env


def _one_of(batch: BatchedEnv, limit: int | None) -> gym.Env:
    return gym.wrappers.TimeLimit(BatchRow(batch), limit) if limit else BatchRow(batch)


@contextmanager
def _explained(target: Any, spec: EnvSpec) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(*_explain(error, target, spec)) from error


def _as_parallel(env: Any, limit: int | None) -> Any:
    if (agent_spaces := find_agent_spaces(env := as_known_api(env))) is None:
        return None
    # PettingZoo is imported only where it is used.
    from pipeline.envs.multi_agent.parallel_api import ParallelEnvAdapter

    return ParallelEnvAdapter(env, agent_spaces, limit)


def _explain(error: Exception, target: Any, spec: EnvSpec) -> list[Problem]:
    """Returns why the constructor failed, naming the config's key where that is the cause."""
    missing = error if isinstance(error, ImportError) else error.__cause__
    if isinstance(missing, ImportError) and (hint := install_hint(missing.name)):
        return [Problem("env.id", f"{spec.id} needs {missing.name}. {hint}")]
    if isinstance(missing, ImportError) and (fix := successor(spec.id)):
        return [Problem("env.id", f"{spec.id} is retired. {fix}")]
    problems = _wrong_kwargs(target, spec) if isinstance(error, TypeError) else []
    unexpected = (name for name in spec.kwargs if f"unexpected keyword argument {name!r}" in str(error))  # of a base
    key = next((f"env.kwargs.{name}" for name in unexpected), "env")
    return problems or [Problem(key, f"building {spec.id} raised {describe(error)}")]


def _wrong_kwargs(target: Any, spec: EnvSpec) -> list[Problem]:
    if not callable(constructor := constructor_of(target)):
        return [Problem("env.id", f"{spec.id} is neither a class nor a function. {OWN_ENV}")]
    parameters = inspect.signature(constructor).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    given = _registered_kwargs(target) | spec.kwargs
    required = (name for name, each in named.items() if each.default is each.empty and name not in SIZE_ARGUMENTS)
    lacking = (name for name in required if name not in given)
    problems = [Problem(f"env.kwargs.{name}", f"{spec.id} requires this argument. Set it.") for name in lacking]
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        for key in sorted(spec.kwargs.keys() - named.keys()):
            fix = suggest(key, named) if named else "It takes none."
            problems.append(Problem(f"env.kwargs.{key}", f"{spec.id} takes no such argument. {fix}"))
    return problems
