"""Hands jobs to Hydra's launcher plugin.

This runs in a child of the fork server, not in the driver. The launcher's local workers then share that child's
process group, and end with it however the driver ends.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.context import ForkContext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from joblib.externals.loky import process_executor
from omegaconf import DictConfig, OmegaConf

from pipeline import secrets
from pipeline.config.command import Command
from pipeline.config.hydra.compose import Composer
from pipeline.config.hydra.launcher import KINDS, LauncherConfig
from pipeline.errors import InputError, PipelineError, RunError
from pipeline.launch.callbacks import around_job
from pipeline.processes import Child
from pipeline.records import Job

_TRIAL_SECONDS = 60
# Each job has its folder and its log already, so Hydra need not write any of its own.
_NO_FILES = (
    "hydra.sweep.dir=.",
    "hydra.sweep.subdir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=disabled",
    "hydra.job_logging.disable_existing_loggers=false",  # submitit says there why it requeued a job
)


class _ForkedWorkers(ForkContext):
    """Forks joblib's workers, which would otherwise each take a second to import what this process has."""

    def get_start_method(self, allow_none: bool = False) -> str:
        return "loky"  # joblib refuses to reuse forked workers, and this process never does


def launch(launcher: LauncherConfig, folders: Sequence[Path], work: Callable[[Job], None]) -> None:
    """Returns when the launcher has had `work` done on each job."""
    # joblib's tracker frees what its workers leave when this process is ended, and need not say so.
    os.environ["PYTHONWARNINGS"] = ",".join(filter(None, [os.getenv("PYTHONWARNINGS"), "ignore:resource_tracker"]))
    process_executor.get_context = _ForkedWorkers
    config = _hydra_config(composer := Composer(launcher.command), launcher)
    OmegaConf.set_readonly(config.hydra, False)
    OmegaConf.update(config, "hydra.launcher", launcher.settings, merge=False)
    context = HydraContext(composer.loader, Callbacks())
    task = _Task(tuple(map(str, folders)), work, launcher.callbacks)
    plugin = Plugins.instance().instantiate_launcher(config=config, hydra_context=context, task_function=task)
    for outcome in plugin.launch([composer.group_words(launcher.choices)] * len(folders), initial_job_idx=0):
        outcome.return_value  # noqa: B018 (reading it raises what the task raised)


def launch_on_nodes(launcher: LauncherConfig, folders: Sequence[Path], work: Callable[[Job], None]) -> None:
    """Launches through submitit, with none of the user's config.

    A node composes again, perhaps days later, and must need none of the user's files. Hydra's config is also pickled,
    and `hydra.job.env_copy` may have put secrets there.
    """
    variables = _hydra_config(Composer(launcher.command), launcher).hydra.job.env_set
    os.environ.update({name: str(value) for name, value in variables.items()})
    if setup := launcher.settings.get("setup"):
        launcher = launcher.with_settings(setup=_for_shell(setup))
    try:
        launch(replace(launcher, command=Command(), choices={}), folders, work)
    except Exception as error:
        if not str(error).startswith("sbatch:"):
            raise
        refusal = " ".join(str(error).replace("sbatch: error: ", "").split()).rstrip(".")
        raise RunError(f"sbatch refused it: {refusal}. Change hydra.launcher.*, which resume takes too.") from error


def check_launcher(launcher: LauncherConfig, address: str) -> None:
    """Refuses a plugin that the pipeline does not know, unless a task that it launches can reach the fork server."""
    if launcher.settings["_target_"] in KINDS:
        return
    with TemporaryDirectory(prefix="pipeline-") as folder, Child(address, launch, os.devnull) as child:
        try:
            child.call(
                replace(launcher, callbacks={}), [Path(folder)], partial(_reach, address), timeout=_TRIAL_SECONDS
            )
            fault = None if any(Path(folder).iterdir()) else "it returned before its job had run here"
        except PipelineError as error:
            fault = str(error).strip().partition("\n")[0].rstrip(".")
    if fault:
        cause = f"{launcher.settings['_target_']} cannot run a job on this machine, beside the driver: {fault}"
        raise InputError.of("hydra/launcher", f"{cause}. For other machines, use dask or submitit_slurm.")


def _reach(address: str, place: Job) -> None:
    with Child(address, Path.touch) as child:
        child.call(place.folder / "reached")


def _hydra_config(composer: Composer, launcher: LauncherConfig) -> DictConfig:
    HydraConfig.instance().set_config(config := composer.config(launcher.choices, _NO_FILES, RunMode.MULTIRUN))
    return config


def _for_shell(lines: Any) -> Any:
    """Set-up lines are written into the sweep's folder, so a secret becomes a variable of the node's shell."""

    def variable(match: re.Match[str]) -> str:
        return f"${match[2]}" if secrets.is_reference(match) else match[0]

    return secrets.map_text(lines, lambda line: secrets.REFERENCE.sub(variable, line))


@dataclass(frozen=True)
class _Task:
    """Hydra's task function. The config that counts is the resolved one in the job's folder."""

    folders: tuple[str, ...]
    work: Callable[[Job], None]
    callbacks: dict[str, Any] | None = None  # one from an earlier release, still in Slurm's queue, lacks it

    def __call__(self, _: DictConfig) -> None:
        job = Job(Path(self.folders[HydraConfig.get().job.num]))
        if self.callbacks:
            around_job(self.callbacks, job, self.work)
        else:
            self.work(job)
