"""Turns plain values into specs. A wrong value is reported and dropped, so that the next is found too."""

import copy
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from pydantic import ValidationError

from pipeline.algos.arguments import check_argument, check_field
from pipeline.config.files.scenarios import with_scenarios
from pipeline.config.layers import Values, interpolated, merged
from pipeline.errors import InputError, Problem, suggest
from pipeline.fields import S, explain
from pipeline.spec import AlgoSpec, ColumnsSpec, Constraint, EvalSpec, JobSpec, NormalizeSpec, SweepSpec
from pipeline.spec.traits import Subclass

VARS = "vars"  # free values, for interpolation only
# SB3's arguments that the pipeline sets, and RL Zoo's names for things, with the key to use instead.
_ELSEWHERE = {
    "seed": "seed",
    "device": "train.device",
    "n_timesteps": "train.total_timesteps",
    "timesteps": "train.total_timesteps",
    "lr": "algo.learning_rate",
    "noise_type": "algo.action_noise",
    "net_arch": "algo.policy_kwargs.net_arch",
    "activation_fn": "algo.policy_kwargs.activation_fn",
}


@cache
def _defaults() -> Values:
    return SweepSpec().plain() | JobSpec(algo=AlgoSpec(name="ppo")).plain(exclude=set(JobSpec.FOUND))


def defaults() -> Values:
    return copy.deepcopy(_defaults())


def specs(
    values: Values, arguments: Mapping[str, Any], problems: list[Problem], method: Subclass | None = None
) -> tuple[SweepSpec, JobSpec]:
    """Builds the specs from typed or stored settings. `arguments` are the algorithm's own, with their defaults."""
    base = merged(defaults(), {"algo": {key: value for key, value in arguments.items() if key in values["algo"]}})
    values = merged(base, interpolated(merged(base, values), problems))
    if not isinstance(values.pop(VARS, None) or {}, dict):
        problems.append(Problem(VARS, "must be a map, as in vars.width=64."))
    sweep = _validate(SweepSpec, {key: values[key] for key in SweepSpec.model_fields}, problems, ())
    job = _job_spec(values, arguments, method.fields if method else {}, problems)
    return sweep, job.replace(algo=job.algo.replace(subclass=method))


def _job_spec(
    values: Values, arguments: Mapping[str, Any], fields: Mapping[str, Any], problems: list[Problem]
) -> JobSpec:
    values = {key: value for key, value in values.items() if key not in SweepSpec.model_fields}
    names = [f"algo.{name}" for name in arguments]
    problems += [_unknown((key,), names) for key in JobSpec.FOUND if values.pop(key, None) is not None]
    algo = values["algo"] = dict(values["algo"])
    problems += [_unknown(("algo", "subclass"), names)] if algo.pop("subclass", None) is not None else []
    for name in [name for name in algo if name not in AlgoSpec.model_fields]:
        if name not in arguments:
            problems.append(_unknown(("algo", name), names, owner=algo["name"]))
            del algo[name]
            continue
        try:
            algo[name] = (check_field if name in fields else check_argument)(name, algo[name], arguments[name])
        except InputError as error:
            problems += error.problems
            algo[name] = arguments[name]
    job = _validate(JobSpec, values, problems, names)
    return job.replace(eval=with_scenarios(job.eval, problems))


def reference_problems(settings: EvalSpec, env_id: str) -> Iterator[Problem]:
    """Once `eval.reference` is set, every env needs an entry, or its scores would be on another scale."""
    ends, key = settings.reference_for(env_id), f"eval.reference.{env_id}"
    if settings.reference and not ends:
        yield Problem(
            "eval.reference", f"it has {', '.join(settings.reference)}, but not {env_id}. Add {key}=[LOW,HIGH]."
        )
    elif ends and settings.sign * (ends[1] - ends[0]) <= 0:
        yield Problem(key, f"the second score counts as 1, so it must be better than the first, not {list(ends)}.")


def _validate(model: type[S], values: Values, problems: list[Problem], arguments: Any) -> S:
    while True:
        try:
            return model.model_validate(values)
        except ValidationError as failure:
            error = failure.errors()[0]
        node: Any = values
        path = [error["loc"][0]]
        for part in error["loc"][1:]:
            if not (isinstance(node[path[-1]], dict) and part in node[path[-1]]):
                break
            node = node[path[-1]]
            path.append(part)
        names = tuple(map(str, path))
        if error["type"] in ("extra_forbidden", "invalid_key"):
            problems.append(_unknown(names, arguments))
        else:
            problems.append(Problem(".".join(names), explain(error)))
        del node[path[-1]]


def _unknown(path: tuple[str, ...], arguments: Any, owner: str | None = None) -> Problem:
    key = ".".join(map(str, path))
    nested = [f"env.normalize.{name}" for name in NormalizeSpec.model_fields]
    nested += [f"train.columns.{name}" for name in ColumnsSpec.model_fields]
    nested += [".".join([*path[:3], name]) for name in Constraint.model_fields if path[1:2] == ("constraints",)]
    known = [*_defaults(), *arguments, *nested, "experiment", VARS]
    known += [f"{section}.{name}" for section, keys in _defaults().items() if isinstance(keys, dict) for name in keys]
    parent = key.rpartition(".")[0]
    siblings = [other.rpartition(".")[2] for other in known if other.rpartition(".")[0] == parent]
    elsewhere = (other for other in known if not other.startswith("train.columns.") or path[0] == "train")
    moved = [other for other in elsewhere if other.rpartition(".")[2] == path[-1]] or [_ELSEWHERE.get(path[-1])]
    fix = f"Did you mean {moved[0]}?" if moved[0] else suggest(str(path[-1]), siblings)
    return Problem(key, f"{f'{owner} takes no such argument' if owner else 'there is no such key'}. {fix}")
