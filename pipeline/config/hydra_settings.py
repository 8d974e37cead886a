"""Refuses those of Hydra's own settings that would have no effect here."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from hydra.conf import HydraConf

from pipeline.errors import Problem
from pipeline.spec import flattened

_FOLDER = "a sweep's folder is <output_dir>/<name>. Set those instead."
_LOGGING = "a job's output goes to its job.log. Configure logging in your env's file."
# By pattern: the values that change nothing, and what to do in place of any other.
_REFUSED: dict[str, tuple[tuple[Any, ...], str]] = {
    "run.dir": (("outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}",), _FOLDER),
    "sweep.dir": (("multirun/${now:%Y-%m-%d}/${now:%H-%M-%S}",), _FOLDER),
    "sweep.subdir": (("${hydra.job.num}",), _FOLDER),
    "output_subdir": ((None, ".hydra"), "each job's folder has its resolved config.yaml."),
    "sweeper._target_": (
        ("hydra._internal.core_plugins.basic_sweeper.BasicSweeper",),
        "the pipeline expands the grid itself. To tune with Optuna, add search=default.",
    ),
    "sweeper.max_batch_size": ((None,), "n_jobs says how many jobs run at once."),
    "job.chdir": ((None, False), "jobs run in the current directory, so that the env's paths hold."),
    "job.config.*": (("=", ",", []), _FOLDER),
    "launcher.batch_size": (("auto", "1", 1), "each job is launched alone."),
    "verbose": ((False,), _LOGGING),
    **{f"job.{key}": (("???",), "Hydra sets it.") for key in ("id", "num")},
}
_LOGGING_CHOICES = ("disabled", "none")


def unsupported(hydra: dict[str, Any], words: tuple[str, ...]) -> Iterator[Problem]:
    """`hydra` is the composed node."""
    for key, value in flattened(hydra).items():
        for pattern, (harmless, fix) in _REFUSED.items():
            if fnmatchcase(key, pattern) and value not in harmless:
                yield Problem(f"hydra.{key}", f"it has no effect here: {fix}")
        if "${vars." in str(value) and not key.startswith(("overrides", "sweeper.params", "job.override_dirname")):
            yield Problem(f"hydra.{key}", "vars.* are for the jobs' settings alone. Write the value here.")
    for group in ("job_logging", "hydra_logging"):
        if hydra["runtime"]["choices"].get(f"hydra/{group}") not in _LOGGING_CHOICES or hydra[group].get("handlers"):
            yield Problem(f"hydra/{group}", f"it has no effect here: {_LOGGING}")
    for key in (word.lstrip("+").partition("=")[0].replace("/", ".") for word in words):
        if key.startswith(
            ("hydra.help", "hydra.hydra_help", "hydra.runtime", "hydra.overrides", "hydra.launcher.submitit_folder")
        ):
            yield Problem(key, "it has no effect here. Remove it.")
        elif key.startswith("hydra.") and key.split(".")[1] not in HydraConf.__annotations__:
            yield Problem(key, "Hydra has no such setting.")
