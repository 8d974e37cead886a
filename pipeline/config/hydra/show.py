"""Hydra's `--cfg` and `--info`, showing the values that will run."""

from argparse import Namespace
from typing import Any

from omegaconf import OmegaConf

from pipeline.checks.preflight import describe_class
from pipeline.config.command import Command
from pipeline.config.files.yaml_files import to_yaml
from pipeline.config.resolve import Resolver
from pipeline.errors import InputError, raise_if_any, suggest
from pipeline.processes import ForkServer
from pipeline.spec import JobSpec
from pipeline.spec.traits import Subclass


def show(arguments: Namespace) -> int:
    """Prints what `--info` or `--cfg` asks for, and returns the exit status. `--cfg` has a document for each job."""
    resolver = Resolver(command := Command.of(arguments), _describe_class)
    resolved, composer = resolver.resolve(), resolver.composer
    raise_if_any(resolved.problems)
    if arguments.info:
        words = [*composer.words(resolved.choices), "hydra/hydra_logging=default"]
        composer.hydra.show_info(arguments.info, command.config_name, words)
        return 0
    hydra = {"hydra": OmegaConf.to_container(composer.config(resolved.choices).hydra)}
    sweep = resolved.sweep.plain(exclude={"search": {"spaces"}})
    jobs = [
        sweep | job.plain(exclude=dict.fromkeys(JobSpec.FOUND, True) | {"algo": {"subclass"}}) for job in resolved.jobs
    ]
    documents = {"job": jobs, "hydra": [hydra], "all": [hydra | job for job in jobs]}[arguments.cfg]
    if arguments.package not in (None, "_global_"):
        documents = [_node(document, arguments.package) for document in documents]
        print(f"# @package {arguments.package}")
    print(to_yaml(*documents), end="")
    return 0


def _describe_class(reference: str) -> Subclass | None:
    with ForkServer() as server:
        return describe_class(server.address, reference)


def _node(values: Any, package: Any) -> Any:
    for name in package.split("."):
        keys = values if isinstance(values, dict) else {}
        if name not in keys:
            raise InputError.of("--package", f"there is no {package}. {suggest(name, keys)}")
        values = values[name]
    return values
