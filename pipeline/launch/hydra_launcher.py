"""Hands jobs to Hydra's launcher plugin.

This runs in a child of the fork server, not in the driver. The launcher's local workers then share that child's
process group, and end with it however the driver ends.
"""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig, OmegaConf

from pipeline import secrets
from pipeline.config.command import Command
from pipeline.config.hydra.compose import Composer
from pipeline.config.hydra.launcher import LauncherConfig
from pipeline.errors import RunError
from pipeline.launch.callbacks import around_job
from pipeline.records import Job

# Each job has its folder and its log already, so Hydra need not write any of its own.
_NO_FILES = (
    "hydra.sweep.dir=.",
    "hydra.sweep.subdir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=disabled",
    "hydra.job_logging.disable_existing_loggers=false",  # submitit says there why it requeued a job
)


def launch(launcher: LauncherConfig, folders: Sequence[Path], work: Callable[[Job], None]) -> None:
    """Returns when the launcher has had `work` done on each job."""
    # joblib's tracker frees what its workers leave when this process is ended, and need not say so.
    os.environ["PYTHONWARNINGS"] = ",".join(filter(None, [os.getenv("PYTHONWARNINGS"), "ignore:resource_tracker"]))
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
