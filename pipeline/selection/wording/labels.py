"""Short names for configs and tasks, made of what tells each from the others."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from pipeline.selection.entries import Config
from pipeline.spec import JobSpec, Task
from pipeline.storage.store import slug

K = TypeVar("K")
_KEYS_THAT_FIT = 3
_LONGEST_VALUE = 40
_CONSEQUENCES = ("train.engine", "data")  # they differ wherever another setting changes them


def job_labels(specs: Mapping[K, JobSpec], given: Mapping[str, str], with_env: bool = True) -> dict[K, str]:
    """Returns what tells each job's config from the others. `given` has labels by config key, as a search has them."""
    configs = {job: Config.of(spec, given) for job, spec in specs.items()}
    by_env: dict[str, list[Config]] = {}
    for job, config in configs.items():
        by_env.setdefault(specs[job].env.id, []).append(config)
    labels, has_several = method_labels(by_env.values()), with_env and len(by_env) > 1
    return {job: labels[c.key] + f" id={value_text(specs[job].env.id)}" * has_several for job, c in configs.items()}


def config_labels(configs: Iterable[Config]) -> dict[str, str]:
    """Returns the labels of one task's configs, by config key."""
    return method_labels([configs])


def method_labels(tasks: Iterable[Iterable[Config]]) -> dict[str, str]:
    """Returns a label for each config key, given each task's configs. Configs with the same label are one method.

    A label has the algorithm, and the settings that differ among that algorithm's configs. On several tasks it leaves
    out what a preset sets for each env. It ends with the version of each of the user's files that has changed.
    """
    by_label = (sorted(own, key=lambda config: bool(config.label)) for own in tasks)  # some seeds may have none
    groups = [list({config.key: config for config in own}.values()) for own in by_label]
    labels: dict[str, str] = {}
    for algo in dict.fromkeys(config.settings["algo.name"] for own in groups for config in own):
        rivals = [[config for config in own if config.settings["algo.name"] == algo] for own in groups]
        everyone = [config for own in rivals for config in own]
        keys = list(dict.fromkeys([*(k for own in rivals for k in distinguishing_keys(own)), *_uneven_keys(rivals)]))
        words = [_words(key, everyone, keys, only_given=sum(map(bool, rivals)) > 1) for key in keys]
        versions = Counter(file for file, _ in {pair for config in everyone for pair in config.code.items()})
        for index, config in enumerate(everyone):
            code = [f"{file}@{version}" for file, version in config.code.items() if versions[file] > 1]
            name = [config.label] if config.label else [algo, *filter(None, (own[index] for own in words))]
            labels[config.key] = " ".join([*name, *code])
    return {key: label for own in groups for key, label in _distinct({c.key: labels[c.key] for c in own}, " ").items()}


def task_names(tasks: Iterable[Task]) -> dict[str, str]:
    """Returns a name for each task key, which also serves as a folder's."""
    return _distinct({task.key: slug(task.short_id) for task in tasks}, "-")


def _distinct(names: dict[str, str], separator: str) -> dict[str, str]:
    uses = Counter(name.casefold() for name in names.values())
    return {key: name if uses[name.casefold()] == 1 else f"{name}{separator}{key[:8]}" for key, name in names.items()}


def setting_of(config: Config, key: str) -> Any:
    """Returns a setting's value. That of a group is a map, but `env.normalize` is a switch, and is true if in use."""
    group = {each.removeprefix(f"{key}."): own for each, own in config.settings.items() if each.startswith(f"{key}.")}
    return config.settings.get(key, (key == "env.normalize" or group) if group else None)


def distinguishing_keys(configs: Sequence[Config]) -> list[str]:
    def kinds(keys: Sequence[str]) -> int:
        return len({tuple(repr(setting_of(config, key)) for key in keys) for config in configs})

    def follows(key: str) -> bool:
        """Whether the key differs only because a group is switched on, or because of another setting."""
        causes = [each for each in differing if key.startswith(f"{each}.")]
        causes = [each for each in differing if each not in _CONSEQUENCES] if key in _CONSEQUENCES else causes
        return kinds(causes) == kinds([*causes, key])

    every_key = dict.fromkeys(key for config in configs for key in config.settings)
    differing = [key for key in every_key if kinds([key]) > 1]
    differing = [key for key in differing if not follows(key)]
    if len(differing) <= _KEYS_THAT_FIT and "preset" not in differing:
        return differing
    chosen = ["preset"] if "preset" in differing else []  # it accounts for many of the others
    while kinds(chosen) < kinds(differing):
        chosen.append(max(differing, key=lambda key: kinds([*chosen, key])))
    return chosen


def _uneven_keys(tasks: Sequence[Sequence[Config]]) -> Iterator[str]:
    """Yields the algorithm's arguments to which the user gave other values on one task than on another."""
    known = [own for own in tasks if own and all(config.given is not None for config in own)]
    for key in dict.fromkeys(k for own in known for config in own for k in config.settings if k.startswith("algo.")):
        values = {frozenset(c.is_given(key) and repr(c.settings.get(key)) for c in own) for own in known}
        if key != "algo.name" and len(values) > 1:
            yield key


def _words(key: str, configs: Sequence[Config], keys: Sequence[str], only_given: bool) -> list[str]:
    """Returns `name=value` for each config, with the key and the value as short as leaves no doubt."""
    last = key.rpartition(".")[2]
    name = last if sum(each.rpartition(".")[2] == last for each in keys) == 1 else key
    values = [setting_of(config, key) for config in configs]
    full = [json.dumps(value, separators=(",", ":"), ensure_ascii=False) for value in values]
    short = [re.sub(r'"(?:[^"]+:)?(\w+)"', r"\1", text) for text in full]  # ["envs.py:Delay"] becomes [Delay]
    is_clear = len(set(short)) == len(set(full))
    shown = [
        text if is_clear and isinstance(own, list | tuple) else own for own, text in zip(values, short, strict=True)
    ]
    is_set = [key in config.settings or value is not None for config, value in zip(configs, values, strict=True)]
    is_set = [has_it and (c.is_given(key) or not only_given) for c, has_it in zip(configs, is_set, strict=True)]
    return [f"{name}={value_text(value)}" if has_it else "" for value, has_it in zip(shown, is_set, strict=True)]


def value_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    text = text.removeprefix("torch.nn.").removeprefix("torch.optim.")
    return text if len(text) <= _LONGEST_VALUE else f"…{text[1 - _LONGEST_VALUE :]}"
