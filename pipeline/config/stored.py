"""Lays settings over a stored job's resolved config. No file in `conf/` affects its values."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pipeline import secrets
from pipeline.config import schema
from pipeline.config.command import CONF, Command
from pipeline.config.files.yaml_files import read_yaml, to_yaml
from pipeline.config.hydra.compose import Composer
from pipeline.config.hydra.launcher import LauncherConfig, is_for_launcher
from pipeline.config.hydra.overrides import KeyOverride, grid, is_for_hydra, parse_axes
from pipeline.config.layers import apply, merged
from pipeline.config.resolve import Resolved
from pipeline.errors import InputError, Problem, collecting, raise_if_any, suggest
from pipeline.records import SweepRecord
from pipeline.spec import AlgoSpec, JobSpec, SweepSpec
from pipeline.spec.traits import is_users_class
from pipeline.storage import store

BEST = "best.yaml"
_CHOICES = ("algo", "algo.name", "env", "experiment", "preset")
_NO_CALLBACK = "~hydra.callbacks."
_CHANGE_THE_ENV = ("env.id", "env.kwargs", "env.wrappers", "eval.env_kwargs", "eval.test_env_kwargs")


def resolve_over(stored: Sequence[JobSpec], command: Command) -> Resolved:
    words, composer = [word for word in command.overrides if not is_for_hydra(word)], Composer(command)
    axes = parse_axes(words, composer.loader, command.multirun)
    if choices := [axis[0].key for axis in axes if axis[0].key in _CHOICES]:
        raise InputError.of(choices[0], "a rerun takes single values, such as algo.gamma=0.9. Start a new sweep.")
    if keys := [axis[0].key for axis in axes if axis[0].key.partition(".")[0] == "search"]:
        raise InputError.of(keys[0], "a rerun cannot search. Start a new sweep, perhaps with experiment=best.yaml.")
    if keys := [axis[0].key for axis in axes if axis[0].key.partition(".")[0] == "auto"]:
        raise InputError.of(keys[0], "it is the budget of algo=auto. To add to such a run's budget, use resume.")
    launcher = LauncherConfig.composed(composer, {})
    resolved, variables = Resolved(launcher=launcher, problems=[*launcher.unsupported]), launcher.stored_variables
    if keys := [axis[0].key for axis in axes if axis[0].key.partition(".")[0] == schema.VARS]:
        raise InputError.of(keys[0], "a stored config has no vars, only the values that they gave. Set those.")
    for settings in grid(axes):
        for spec in stored:
            resolved.sweep, job = laid_over(spec, settings, resolved.problems)
            resolved.jobs.append(job.replace(variables=job.variables | variables))
    return resolved


def refuse_other_keys(verb: str, words: Sequence[str], allowed: Sequence[str], fix: str) -> list[str]:
    """Returns the keys of `words`, but for Hydra's own. `allowed` may have patterns such as `eval.*`."""
    keys = [word.lstrip("+").partition("=")[0] for word in words if not is_for_hydra(word)]
    if others := [key for key in keys if not any(fnmatchcase(key, pattern) for pattern in allowed)]:
        raise InputError.of(others[0], f"{verb} takes only {', '.join(allowed)} and hydra.*. {fix}")
    return keys


def words_to_keep(record: SweepRecord) -> list[str]:
    """Returns the words of the sweep's command that set those of Hydra's settings that the record lacks."""
    callbacks = () if "callbacks" in record.model_fields_set else ("hydra.callbacks",)  # as from release 9f9f46e
    lacking = ("hydra.job.env_", "hydra.job.name", *callbacks)
    return [word for word in record.command if word.lstrip("+").startswith(lacking)]


def launcher_over(record: SweepRecord, words: Sequence[str]) -> LauncherConfig:
    """Returns the sweep's own launcher, unless `words` choose another. They may also change its settings."""
    of_a_grid = ("hydra.mode", "hydra.sweeper", "hydra/sweeper")
    if idle := [word for word in words if word.lstrip("+").startswith(of_a_grid)]:
        raise InputError.of(idle[0].partition("=")[0], "it has no effect on stored jobs. Remove it.")
    removed = {word.removeprefix(_NO_CALLBACK) for word in words if word.startswith(_NO_CALLBACK)}
    words = [word for word in words if not word.startswith(_NO_CALLBACK)]
    is_new = not record.launcher or any(word.lstrip("+").startswith("hydra/launcher") for word in words)
    kept = [word for word in words if is_for_hydra(word) and (is_new or not is_for_launcher(word))]
    launcher = LauncherConfig.composed(composer := Composer(Command((*words_to_keep(record), *kept))), {})
    callbacks = {name: each for name, each in (record.callbacks | launcher.callbacks).items() if name not in removed}
    raise_if_any(launcher.unsupported)
    launcher = replace(launcher, callbacks=callbacks)
    if is_new:
        return launcher
    values = {"hydra": {"launcher": merged(record.launcher)}}
    for (setting,) in parse_axes(list(filter(is_for_launcher, words)), composer.loader, multirun=False):
        if (name := setting.key.split(".")[2:3]) and name[0] not in record.launcher:
            raise InputError.of(setting.key, f"the launcher has no such key. {suggest(name[0], record.launcher)}")
        apply(values, setting)
    return replace(launcher, settings=values["hydra"]["launcher"])


def laid_over(spec: JobSpec, settings: Sequence[KeyOverride], problems: list[Problem]) -> tuple[SweepSpec, JobSpec]:
    method = spec.algo.subclass if spec.algo.is_method else None  # the check looks at a user's class again
    spec = spec.replace(algo=spec.algo.replace(subclass=method))
    values = schema.defaults() | escaped(spec.plain(exclude=set(JobSpec.FOUND)))
    values["algo"].pop("subclass", None)
    for setting in settings:
        with collecting(problems):
            apply(values, setting)
    keys = [setting.key for setting in settings]
    changes_the_env = any(key.startswith(_CHANGE_THE_ENV) for key in keys)
    if spec.env.instances == "many" and "env.instances" not in keys and changes_the_env:
        values["env"]["instances"] = "auto"  # the check had settled it for the env as it was
    values = merged(schema.defaults(), values)
    own = values["algo"] if spec.algo.is_plain_subclass else spec.algo.plain()
    arguments = {key: value for key, value in own.items() if key not in AlgoSpec.model_fields}
    arguments |= library_defaults(spec.algo.implementation if method else spec.algo.name) | (
        method.fields if method else {}
    )
    sweep, job = schema.specs(values, arguments, problems, method)
    # A file that is named again is meant as it is now.
    named = repr([setting.value for setting in settings])
    sources = {reference: source for reference, source in spec.sources.items() if reference not in named}
    start = None if any(setting.key == "train.init_from" for setting in settings) else spec.start
    given = None if spec.given is None else tuple(sorted({*spec.given, *(".".join(k.split(".")[:2]) for k in keys)}))
    return sweep, job.replace(variables=spec.variables, data=spec.data, sources=sources, start=start, given=given)


def library_defaults(name: str) -> dict[str, object]:
    """Returns the algorithm's defaults, which tell whether an argument may take a value such as `auto` or null."""
    file = CONF / "algo" / f"{name}.yaml"
    return {} if is_users_class(name) or not file.exists() else read_yaml(file)["_library_"]


def write_best(spec: JobSpec, whose: str, file: Path, has_seed: bool = False) -> None:
    """Writes an experiment file with every setting, so that no change to a preset reaches it. It only names files."""
    _write_experiment({"preset": "none", **_settings(spec, has_seed)}, whose, file)


def write_best_of_suite(specs: Sequence[JobSpec], whose: str, file: Path) -> None:
    """Writes an experiment file with the given and the searched values, which go over each env's own preset."""

    def shared(first: Any, *others: Any) -> Any:
        if not all(isinstance(each, dict) for each in (first, *others)):
            return first if all(each == first for each in others) else ...
        parts = {key: shared(own, *(each.get(key, ...) for each in others)) for key, own in first.items()}
        return {key: own for key, own in parts.items() if own is not ...}

    values, common = dict[str, Any](), shared(*(merged(spec.plain(), _settings(spec)) for spec in specs))
    common["preset"] = re.sub(r"^tuned/(\w+)\.yml$", r"\1", max((spec.preset for spec in specs), key="none".__ne__))
    for key in sorted({"algo.name", *(specs[0].given or ())} - {"seed", "env.id"}):
        section, _, name = key.partition(".")
        if (value := common.get(section, {}).get(name, ...) if name else common.get(section, ...)) is not ...:
            values = merged(values, {section: {name: value} if name else value})
    _write_experiment(values, whose, file)


def _settings(spec: JobSpec, has_seed: bool = False) -> dict[str, Any]:
    values = spec.plain(
        exclude={"preset", "label", *JobSpec.FOUND, *([] if has_seed else ["seed"])}, exclude_defaults=True
    )
    values["algo"].pop("subclass", None)
    values["env"] = {"id": spec.env.id, **values.get("env", {})}
    if spec.env.instances == "many":  # or a later change to the env would not be checked
        del values["env"]["instances"]
    for key in ("scenarios", "test_scenarios"):
        if (scenarios := getattr(spec.eval, key)) and scenarios.file:
            values["eval"][key] = scenarios.file
    return values


def _write_experiment(values: dict[str, Any], whose: str, file: Path) -> None:
    text = to_yaml(escaped(values))
    store.write_text(file, f"# The settings of {whose}. Use them with experiment=PATH/TO/{file.name}.\n{text}")


def escaped(value: Any) -> Any:
    """Escapes each `${` in stored text, which is resolved already, apart from its references to secrets."""

    def escape(match: re.Match[str]) -> str:
        found = secrets.REFERENCE.match(match.string, match.start())
        return "${" if found and secrets.is_reference(found) else "\\${"

    return secrets.map_text(value, lambda text: re.sub(r"\$\{", escape, text))
