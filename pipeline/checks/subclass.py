"""Finds the parent and the default arguments of a user's algorithm class. It runs in the check's child."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from pipeline import secrets
from pipeline.agent.policy_kwargs import defaults_of
from pipeline.algos.arguments import check_argument
from pipeline.checks.method import with_method
from pipeline.envs.vec_env.seeded import spaces_only_env
from pipeline.errors import InputError, Problem, suggest, under_key
from pipeline.learners.build import algorithm_class, constructor_arguments
from pipeline.methods import Method
from pipeline.spec import AlgoSpec, JobSpec
from pipeline.spec.traits import ALGORITHMS, Family, Subclass
from pipeline.usercode import UserCode

_FAMILIES: dict[type, Family] = {OnPolicyAlgorithm: "on_policy", OffPolicyAlgorithm: "off_policy"}
_NOT_SETTINGS = {
    *("self", "policy", "env", "policy_kwargs", "seed", "device", "verbose", "tensorboard_log"),
    *("monitor_wrapper", "sde_support", "support_multi_env", "supported_action_spaces"),
}


def with_subclass(spec: JobSpec, envs: VecEnv, code: UserCode) -> JobSpec:
    """Returns the spec with `algo.subclass` filled in, if its algorithm is a class of the user's."""
    if spec.algo.is_method:
        return spec.replace(algo=with_method(spec.algo, code))
    if not spec.algo.traits.is_plain_subclass:  # an unknown name is refused here, before the checks that read traits
        return spec
    with under_key("algo"):
        own = algorithm_class(spec.algo, code)
    if issubclass(own, Method):
        raise InputError.of("algo", f"{spec.algo.name} now derives from pipeline.methods. Start a new sweep.")
    takes, base = defaults_of(own), _base(own)
    found = Subclass(parent=_name_of(base), takes_use_masks="use_masks" in takes)
    algo = spec.algo.replace(subclass=found)
    stand_in = spaces_only_env(envs.observation_space, envs.action_space, spec.env.n_envs)
    received = _received_by(base, algo, stand_in, code)
    values = takes if received is None else defaults_of(base) | takes | received
    values = values | ({"use_sde": values.get("use_sde", False)} if "sde_sample_freq" in values else {})
    unset = {name for name in values if not name.startswith("_")} - algo.arguments.keys() - _NOT_SETTINGS
    found = found.replace(
        parent=None if received is None else found.parent,
        family=next((family for kind, family in _FAMILIES.items() if issubclass(own, kind)), None),
        has_own_rollouts=any(getattr(own, n, None) != getattr(base, n, None) for n in ("learn", "collect_rollouts")),
        defaults={
            name: secrets.concealed(_plain(value))
            for name, value in values.items()
            if name in unset and value is not inspect.Parameter.empty and not secrets.is_secret_name(name)
        },
    )
    return spec.replace(algo=algo.replace(subclass=found))


def argument_problems(algo: AlgoSpec, code: UserCode) -> Iterator[Problem]:
    """Checks the arguments of a user's class. Those that it leaves to its parent must have the parent's types."""
    if not algo.is_plain_subclass:  # its arguments were checked when the config was resolved
        return
    base = _base(own := algorithm_class(algo, code))
    takes, inherited = defaults_of(own), defaults_of(base) if algo.traits.base else {}
    inits = [vars(kind)["__init__"] for kind in own.__mro__ if kind not in base.__mro__ and "__init__" in vars(kind)]
    declared = {name for init in inits for name in inspect.signature(init).parameters}
    for name, value in sorted(algo.arguments.items()):
        if name not in (*takes, "noise_std", "use_sde"):
            yield Problem(f"algo.{name}", f"{algo.name} takes no such argument. {suggest(name, takes)}")
        elif name in inherited.keys() - declared:
            try:
                check_argument(name, value, inherited[name])
            except InputError as error:
                yield from error.problems


def _name_of(kind: type) -> str | None:
    """Returns the name in `ALGORITHMS` of exactly this class. It compares paths, so that no library is imported."""
    paths = [f"{module}:{kind.__name__}" for module in (kind.__module__, kind.__module__.partition(".")[0])]
    return next((name for name, traits in ALGORITHMS.items() if traits.reference in paths), None)


def _base(own: type) -> type:
    """Returns the nearest ancestor that is one of `ALGORITHMS` or, failing that, one of SB3's base classes."""
    return next(kind for kind in own.__mro__ if _name_of(kind) or kind in (*_FAMILIES, BaseAlgorithm))


def _received_by(base: type, algo: AlgoSpec, envs: VecEnv, code: UserCode) -> dict[str, Any] | None:
    """Returns what the user's constructor passes to that of `base`, or None if it bypasses that one.

    A signature does not show a value that the class sets itself, as in `super().__init__(..., buffer_size=1000)`.
    The constructor is therefore called, and stopped before it builds anything.
    """
    signature = inspect.signature(base.__init__)  # type: ignore[misc]
    with (
        patch.object(BaseAlgorithm, "__init__", side_effect=InterruptedError) as root,
        patch.object(base, "__init__", side_effect=InterruptedError) as spy,
        suppress(Exception),  # the trial build reports any other error
    ):
        arguments = constructor_arguments(algo, envs.action_space, code)
        algorithm_class(algo, code)(policy="MlpPolicy", env=envs, policy_kwargs={}, seed=0, device="cpu", **arguments)
    if not spy.called:
        return None if root.called else {}
    values = spy.call_args.args
    values = values[1:] if values and isinstance(values[0], base) else values  # as in `PPO.__init__(self, ...)`
    return dict(zip(list(signature.parameters)[1:], values, strict=False)) | dict(spy.call_args.kwargs)


def _plain(value: Any) -> Any:
    """Returns a value that YAML can hold. A class, a function or another object is given by its name."""
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return _plain(value.item())
    is_plain = value is None or type(value) in (bool, int, float, str)
    return value if is_plain else getattr(value, "__name__", type(value).__name__)
