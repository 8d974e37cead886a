"""Says which of Hydra's launchers runs the jobs, and how it is set."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pipeline.config.command import Command
from pipeline.config.environment import looks_secret
from pipeline.config.hydra.compose import Choices, Composer
from pipeline.config.hydra.overrides import is_for_hydra
from pipeline.config.hydra.settings import unsupported
from pipeline.errors import Problem
from pipeline.usercode.extras import install_hint, is_installed


@dataclass(frozen=True)
class LauncherKind:
    """Names the class that implements `Launcher`, and says what a command must know of it before any job runs."""

    implementation: str
    problems: Callable[[dict[str, Any]], Iterable[Problem]] = lambda _: ()  # given the settings
    is_remote: bool = False  # so what this machine lacks, such as a GPU, is no obstacle
    needs_shared_disk: bool = False
    allots_gpus: bool = False  # a job gets a GPU only if the settings ask for one
    slots: Callable[[dict[str, Any]], int] = lambda _: 0  # how many jobs a remote one can run now, if it knows


def _submitit_problems(settings: dict[str, Any]) -> Iterator[Problem]:
    if not is_installed("hydra_plugins.hydra_submitit_launcher"):
        yield Problem("hydra/launcher", f"it needs Hydra's submitit launcher. {install_hint('submitit')}")
    for key in ("nodes", "tasks_per_node"):
        if settings.get(key, 1) != 1:
            yield Problem(f"hydra.launcher.{key}", "must be 1: a job is one task. Raise cpus_per_task instead.")
    for key in ("timeout_min", "cpus_per_task", "array_parallelism"):
        value = settings.get(key)
        if value is not None and not (type(value) is int and value > 0) and "${" not in str(value):
            yield Problem(f"hydra.launcher.{key}", f"must be a whole number of at least 1, not {value!r}.")


def _slurm_problems(settings: dict[str, Any]) -> Iterator[Problem]:
    if not shutil.which("sbatch"):
        yield Problem("hydra/launcher", "there is no sbatch here. Use a login node, or hydra/launcher=joblib.")
    yield from _submitit_problems(settings)


def _dask_problems(settings: dict[str, Any]) -> Iterator[Problem]:
    for key in sorted(settings.keys() - {"_target_", "address"}):
        yield Problem(f"hydra.launcher.{key}", "Dask's launcher takes only an address. n_jobs limits the jobs at once.")
    if not is_installed("distributed"):
        yield Problem("hydra/launcher", f"it needs Dask. {install_hint('distributed')}")
    elif address := settings["address"]:
        yield from resolve_name(f"{_DASK}.cluster:address_problems")(str(address))


_BASIC = "hydra._internal.core_plugins.basic_launcher"
_DASK = "pipeline.launch.dask"
_SUBMITIT = "hydra_plugins.hydra_submitit_launcher.submitit_launcher"
_LOCAL = LauncherKind("pipeline.launch.launchers:LocalLauncher")
KINDS = {  # by `hydra.launcher._target_`. Any other is taken to be local, once the check has tried that.
    f"{_BASIC}.BasicLauncher": _LOCAL,
    "hydra_plugins.hydra_joblib_launcher.joblib_launcher.JoblibLauncher": _LOCAL,
    "dask": LauncherKind(
        f"{_DASK}.launcher:DaskLauncher",
        _dask_problems,
        is_remote=True,
        slots=lambda settings: resolve_name(f"{_DASK}.cluster:count_slots")(settings["address"]),
    ),
    f"{_SUBMITIT}.LocalLauncher": LauncherKind(
        "pipeline.launch.launchers:SubmititLauncher", _submitit_problems, needs_shared_disk=True, allots_gpus=True
    ),
    f"{_SUBMITIT}.SlurmLauncher": LauncherKind(
        "pipeline.launch.launchers:SlurmLauncher",
        _slurm_problems,
        is_remote=True,
        needs_shared_disk=True,
        allots_gpus=True,
    ),
}


@dataclass(frozen=True)
class LauncherConfig:
    """`settings` is the node `hydra.launcher`. The rest of Hydra's config comes from `command` and `choices`.

    `env_set` is `hydra.job.env_set` as it was typed.
    """

    command: Command
    choices: Choices
    settings: dict[str, Any]
    env_set: dict[str, str] = field(default_factory=dict)
    callbacks: dict[str, Any] = field(default_factory=dict)  # `hydra.callbacks`
    unsupported: tuple[Problem, ...] = ()
    env_copy: tuple[str, ...] = ()  # the names in `hydra.job.env_copy`

    @classmethod
    def composed(cls, composer: Composer, choices: Choices) -> "LauncherConfig":
        hydra = composer.values(choices)["hydra"]
        job = hydra["job"]
        typed = {name: str(value) for name, value in job["env_set"].items() if name not in job["env_copy"]}
        command, refused = composer.command, tuple[Problem, ...]()
        has_own_files = composer.folders or command.config_name != "config" or choices.get("experiment")
        if has_own_files or any(map(is_for_hydra, command.overrides)):  # a compose takes a while
            refused = tuple(unsupported(hydra, Composer(Command()).values({})["hydra"], command.overrides))
        callbacks = hydra["callbacks"] or {}
        return cls(composer.command, choices, hydra["launcher"], typed, callbacks, refused, tuple(job["env_copy"]))

    @property
    def variables(self) -> dict[str, str]:
        """Returns the variables of `env_set` that are known without a job. Hydra sets the others in each job."""
        found = {}
        for name, text in self.env_set.items():
            with suppress(OmegaConfBaseException):
                found[name] = text if "${" not in text else str(OmegaConf.create({"value": text}).value)
        return {name: value for name, value in found.items() if "hydra" not in "".join(_references(self.env_set[name]))}

    @property
    def stored_variables(self) -> dict[str, str]:
        def is_secret(name: str, value: str) -> bool:
            origins = (each.partition(":")[2].partition(",")[0] for each in _references(self.env_set[name]))
            return looks_secret(name, value) or any(looks_secret(each, os.getenv(each, "")) for each in origins)

        return {name: value for name, value in self.variables.items() if not is_secret(name, value)}

    def with_settings(self, **settings: Any) -> "LauncherConfig":
        return replace(self, settings=self.settings | settings)

    def logging_in(self, place: Path) -> "LauncherConfig":
        """Returns the config with which submitit gives each of its jobs a folder in `place`."""
        return self.with_settings(submitit_folder=f"{place}/%j".replace("${", "\\${"))

    @property
    def is_joblib(self) -> bool:
        return self.settings["_target_"].endswith(".JoblibLauncher")

    @property
    def kind(self) -> LauncherKind:
        kind = KINDS.get(self.settings["_target_"], _LOCAL)
        return replace(kind, is_remote=False) if self.is_dask and not self.settings["address"] else kind

    @property
    def is_dask(self) -> bool:
        return self.settings["_target_"] == "dask"

    @property
    def cpus_per_task(self) -> int:
        return asked if isinstance(asked := self.settings.get("cpus_per_task"), int) else 1

    @property
    def asks_for_gpu(self) -> bool:
        given = (f"{key} {value}" for key, value in self.settings.items() if value and key != "name")
        return any("gpu" in setting for setting in given)

    def blocking(self, problems: Iterable[Problem]) -> list[Problem]:
        """Returns those of the problems found on this machine that also hold where the jobs will run."""
        return [problem for problem in problems if not (self.kind.is_remote and problem.code == "this_machine")]

    def problems(self) -> Iterator[Problem]:
        yield from self.kind.problems(self.settings)
        for name in sorted(self.env_set.keys() - self.variables.keys()) if self.is_dask else ():
            yield Problem(f"hydra.job.env_set.{name}", "under Dask it cannot depend on the job. Write its value.")


def _references(text: str) -> list[str]:
    return re.findall(r"\$\{([^${}]*)", text)


def is_for_launcher(word: str) -> bool:
    return word.lstrip("+~").startswith(("hydra/launcher", "hydra.launcher"))
