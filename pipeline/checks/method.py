"""Describes and checks a user's subclass of `pipeline.methods`. It runs in a child process."""

import difflib
import inspect
import warnings
from typing import Any

from pydantic import TypeAdapter, ValidationError
from stable_baselines3.common.base_class import BaseAlgorithm

from pipeline.agent.policy_kwargs import defaults_of
from pipeline.algos.arguments import check_type
from pipeline.engines.hooks import HOOKS, HookError, fields_of, own_attributes, parent_of
from pipeline.envs.vec_env.seeded import SeededVecEnv
from pipeline.errors import InputError, Problem, collecting, raise_if_any
from pipeline.fields import Kwargs
from pipeline.learners import build
from pipeline.methods import DQN, Method
from pipeline.spec import AlgoSpec, JobSpec
from pipeline.spec.traits import DQN_EXTENSIONS, Subclass
from pipeline.usercode import UserCode

_MAY_OVERRIDE = ("_setup_model", "policy_aliases")  # besides the hooks
_TRIAL_STEPS = 14
_TRIAL: dict[str, dict[str, Any]] = {  # the settings that make two updates of so few steps
    "on_policy": {"n_steps": 7, "batch_size": 7, "n_epochs": 1},
    "off_policy": {
        **{"buffer_size": 16, "learning_starts": 6, "batch_size": 7, "train_freq": 7, "gradient_steps": 1},
        **{"policy_delay": 1, "replay_buffer_class": None, "replay_buffer_kwargs": None},
    },
}


def describe_class(reference: str) -> Subclass | None:
    """Says which arguments a user's class takes, and all about a method. Returns None if the class cannot be loaded."""
    try:
        own = UserCode().load_class(reference, BaseAlgorithm)  # type: ignore[type-abstract]
    except InputError:
        return None  # the check reports it, beside the other mistakes
    return (
        _described(own)
        if issubclass(own, Method)
        else Subclass(defaults=dict.fromkeys([*defaults_of(own), "noise_std", "use_sde"]))
    )


def _described(own: type) -> Subclass:
    parent, attributes, problems = parent_of(own), own_attributes(own), list[Problem]()
    inherited = {*inspect.signature(parent).parameters, *(DQN_EXTENSIONS if parent is DQN else ())}
    inherited = inherited - {"env", "seed", "device", "verbose", "tensorboard_log"}
    hooks = [name for name in HOOKS if hasattr(parent, name)]
    for name in sorted(attributes.keys() - {*hooks}):
        if hasattr(parent, name) and name not in (*inherited, *_MAY_OVERRIDE, "_abc_impl"):
            fix = (
                f"Override {', '.join(hooks)}, or derive it from SB3's class and add preset={parent.__name__.lower()}."
            )
            problems.append(Problem("algo", f"{own.__name__} overrides {name}, which an engine may bypass. {fix}"))
        elif callable(attributes[name]) and name[0] != "_" and difflib.get_close_matches(name, HOOKS, cutoff=0.88):
            fix = f"Those of {parent.__name__} are {', '.join(hooks)}. Begin a helper's name with _."
            problems.append(Problem("algo", f"{own.__name__}.{name} is no hook, so it would never be called. {fix}"))
    fields = {}
    for name, kind in fields_of(own).items():
        if name in AlgoSpec.model_fields or name not in attributes:
            fix = "Rename it." if name in attributes else "Give it one. Begin the name of mere state with _."
            fault = "has the name of a key of the pipeline's" if name in attributes else "has no default"
            problems.append(Problem("algo", f"the field {own.__name__}.{name} {fault}. {fix}"))
        elif name not in inherited:
            with collecting(problems):
                fields[name] = _typed(name, attributes[name], kind)
    overrides = {name: value for name, value in attributes.items() if name in inherited}
    for name, value in overrides.items():
        try:
            overrides[name] = TypeAdapter(Kwargs).validate_python({name: value})[name]
        except ValidationError:
            fix = 'Write it as in a config, such as "relu" for a class or "lin_3e-4" for a schedule.'
            problems.append(Problem("algo", f"{own.__name__}.{name} is not plain data. {fix}"))
    raise_if_any(problems)
    return Subclass(parent=parent.__name__.lower(), is_method=True, fields=fields, overrides=overrides)


def _typed(name: str, value: Any, kind: Any) -> Any:
    """Returns the value in the one form that its type gives it, as plain data that a config can hold."""
    try:
        adapter = TypeAdapter(kind)
    except Exception:
        fix = "Use numbers, flags, text, Literal or lists. Begin the name of mere state with _."
        raise InputError.of(f"algo.{name}", f"a config cannot hold its type, {kind}. {fix}") from None
    return adapter.dump_python(check_type(name, value, adapter), mode="json")


def with_method(algo: AlgoSpec, code: UserCode) -> AlgoSpec:
    """Returns the settings with each of the class's own arguments checked against its type."""
    own, problems = build.algorithm_class(algo, code), list[Problem]()
    found, values, types = _described(own), {}, fields_of(own)
    assert algo.subclass is not None
    if found.parent != algo.subclass.parent or algo.subclass.fields.keys() - found.fields.keys():
        raise InputError.of(
            "algo", f"{algo.name} no longer has the parent or the fields that it had. Start a new sweep."
        )
    for name, default in found.fields.items():
        with collecting(problems):
            values[name] = _typed(name, algo.arguments.get(name, default), types[name])
    raise_if_any(problems)
    return algo.replace(subclass=found, **values)


def try_hooks(spec: JobSpec, envs: SeededVecEnv, code: UserCode) -> None:
    """Trains for a few steps on the job's engine, so that each hook meets a real batch."""
    sizes = {key: value for key, value in _TRIAL[str(spec.algo.traits.family)].items() if key in spec.algo.arguments}
    trial = spec.replace(
        algo=spec.algo.replace(**sizes), train=spec.train.replace(device="cpu", callbacks=(), constrained=False)
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            build.build_learner(trial, envs, code).model.learn(_TRIAL_STEPS, log_interval=None)  # type: ignore[arg-type]
        except HookError:
            raise
        except Exception:  # an env that breaks down costs only its own jobs, and the probe has warned of it
            return
