"""Short names for configs and tasks, made of what tells each from the others."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from pipeline.selection.entries import Config
from pipeline.spec import JobSpec, Task
from pipeline.storage.store import slug

K = TypeVar("K")
_KEYS_THAT_FIT = 3
_LONGEST_VALUE = 40


def job_labels(specs: Mapping[K, JobSpec], given: Mapping[str, str]) -> dict[K, str]:
    """What tells each job's config from the others. `given` has labels by config key, as a search has them."""
    configs = {job: Config.of(spec, given) for job, spec in specs.items()}
    labels = config_labels(configs.values())
    return {job: labels[config.key] for job, config in configs.items()}


def config_labels(configs: Iterable[Config]) -> dict[str, str]:
    """By config key: the algorithm, then the settings that differ among that algorithm's configs."""
    by_algo: dict[str, dict[str, Config]] = {}
    for config in configs:
        by_algo.setdefault(config.settings["algo.name"], {}).setdefault(config.key, config)
    labels = {}
    for algo, rivals in by_algo.items():
        keys = _distinguishing_keys(list(rivals.values()))
        short = Counter(key.rpartition(".")[2] for key in keys)
        names = {key: key if short[last := key.rpartition(".")[2]] > 1 else last for key in keys}
        for config in rivals.values():
            words = [f"{names[key]}={value_text(config.settings[key])}" for key in keys if key in config.settings]
            labels[config.key] = config.label or " ".join([algo, *words])
    return _distinct(labels, " ")


def task_names(tasks: Iterable[Task]) -> dict[str, str]:
    """By task key: a name that also serves as a folder's."""
    return _distinct({task.key: slug(task.short_id) for task in tasks}, "-")


def _distinct(names: dict[str, str], separator: str) -> dict[str, str]:
    uses = Counter(name.casefold() for name in names.values())
    return {key: name if uses[name.casefold()] == 1 else f"{name}{separator}{key[:8]}" for key, name in names.items()}


def _distinguishing_keys(configs: Sequence[Config]) -> list[str]:
    def kinds(keys: Sequence[str]) -> int:
        return len({tuple(repr(config.settings.get(key)) for key in keys) for config in configs})

    every_key = dict.fromkeys(key for config in configs for key in config.settings)
    differing = [key for key in every_key if kinds([key]) > 1]
    if len(differing) <= _KEYS_THAT_FIT and "preset" not in differing:
        return differing
    chosen = ["preset"] if "preset" in differing else []  # it accounts for many of the others
    while kinds(chosen) < kinds(differing):
        chosen.append(max(differing, key=lambda key: kinds([*chosen, key])))
    return chosen


def value_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    text = text.removeprefix("torch.nn.").removeprefix("torch.optim.")
    return text if len(text) <= _LONGEST_VALUE else f"…{text[1 - _LONGEST_VALUE :]}"
