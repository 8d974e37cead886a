"""Hands the jobs to Hydra's launcher.

The launcher runs in a child of the fork server, not in the driver. Its workers then share that child's
process group, and end with it however the driver ends.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, RunMode
from omegaconf import DictConfig

from pipeline.config.command import Command
from pipeline.config.compose import Choices, Composer
from pipeline.errors import PipelineError, RunError, Stopped
from pipeline.processes import Child
from pipeline.records import Job, Progress
from pipeline.sweep import capacity, handlers

# Each job has its folder and its log already, so Hydra need not write any of its own.
_NO_FILES = (
    "hydra.sweep.dir=.",
    "hydra.sweep.subdir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=disabled",
)


def launch(command: Command, choices: Choices, folders: Sequence[Path], n_jobs: int, address: str) -> None:
    """Returns when every job has ended."""
    # joblib's tracker frees what its workers leave when this process is ended, and need not say so.
    os.environ["PYTHONWARNINGS"] = ",".join(filter(None, [os.getenv("PYTHONWARNINGS"), "ignore:resource_tracker"]))
    composer = Composer(command)
    config = composer.config(choices, _NO_FILES, RunMode.MULTIRUN)
    if config.hydra.launcher._target_.endswith(".JoblibLauncher"):
        config.hydra.launcher.merge_with({"n_jobs": n_jobs, "batch_size": "1"})
    HydraConfig.instance().set_config(config)
    callbacks = Callbacks(config)
    launcher = Plugins.instance().instantiate_launcher(
        config=config,
        hydra_context=HydraContext(composer.loader, callbacks),
        task_function=_Task(address, tuple(map(str, folders)), cores=max(1, capacity.usable_cores() // n_jobs)),
    )
    callbacks.on_multirun_start(config=config, config_name=command.config_name)
    returns = launcher.launch([composer.group_words(choices)] * len(folders), initial_job_idx=0)
    callbacks.on_multirun_end(config=config, config_name=command.config_name)
    for outcome in returns:
        outcome.return_value  # noqa: B018 (reading it raises what the task raised)


@dataclass(frozen=True)
class _Task:
    """Hydra's task function. The config that counts is the resolved one in the job's folder."""

    address: str
    folders: tuple[str, ...]
    cores: int

    def __call__(self, _: DictConfig) -> None:
        supervise(Job(Path(self.folders[HydraConfig.get().job.num])), self.address, self.cores)


def supervise(job: Job, address: str, cores: int) -> None:
    """Runs a job in a child of its own. However that ends, the job's folder says so."""
    timeout = job.spec.train.timeout
    job.report_progress(Progress())
    try:
        with Child(address, handlers.run, job.log_file) as child:
            child.ask(job, cores)
            if not child.ready(timeout):
                raise RunError(f"it was stopped after train.timeout, {timeout:g} seconds. Resume with a higher one.")
            child.answer()
    except PipelineError as error:
        job.end_early(
            "interrupted" if isinstance(error, Stopped) else "failed", str(error), log=str(error.__cause__ or "")
        )
