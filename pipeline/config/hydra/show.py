"""Hydra's `--cfg` and `--info`, showing the values that will run."""

from typing import Any

from omegaconf import OmegaConf

from pipeline.config.command import Command
from pipeline.config.files.yaml_files import to_yaml
from pipeline.config.resolve import Resolved, Resolver
from pipeline.errors import InputError, raise_if_any, suggest
from pipeline.spec import JobSpec


def config_text(command: Command, part: str, package: str | None) -> str:
    """Returns a YAML document for each job. `part` is `job`, `hydra` or `all`."""
    resolver, resolved = _resolve(command)
    hydra = {"hydra": OmegaConf.to_container(resolver.composer.config(resolved.choices).hydra)}
    sweep = resolved.sweep.plain(exclude={"search": {"spaces"}})
    jobs = [sweep | job.plain(exclude=set(JobSpec.FOUND)) for job in resolved.jobs]
    documents = {"job": jobs, "hydra": [hydra], "all": [hydra | job for job in jobs]}[part]
    if package in (None, "_global_"):
        return to_yaml(*documents)
    parts = [_node(document, package) for document in documents]
    return f"# @package {package}\n" + to_yaml(*parts)


def show_info(command: Command, topic: str) -> None:
    resolver, resolved = _resolve(command)
    words = [*resolver.composer.words(resolved.choices), "hydra/hydra_logging=default"]
    resolver.composer.hydra.show_info(topic, command.config_name, words)


def _resolve(command: Command) -> tuple[Resolver, Resolved]:
    resolver = Resolver(command)
    resolved = resolver.resolve()
    raise_if_any(resolved.problems)
    return resolver, resolved


def _node(values: Any, package: Any) -> Any:
    for name in package.split("."):
        keys = values if isinstance(values, dict) else {}
        if name not in keys:
            raise InputError.of("--package", f"there is no {package}. {suggest(name, keys)}")
        values = values[name]
    return values
