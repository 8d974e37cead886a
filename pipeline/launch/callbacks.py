"""Calls `hydra.callbacks`: around the sweep in a child of the driver, and around each job where it is launched."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from pipeline.config.hydra.launcher import LauncherConfig
from pipeline.config.stored import escaped
from pipeline.errors import InputError, PipelineError, RunError, Warn, describe
from pipeline.processes import Child
from pipeline.records import Job
from pipeline.spec import JobSpec
from pipeline.storage import store


class Hooks:
    """As in Hydra, a callback's error is only a warning. `settings` is the node `hydra.callbacks`."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings

    @cached_property
    def _callbacks(self) -> dict[str, Any]:
        return _built(self._settings)

    def __call__(self, hook: str, arguments: dict[str, Any]) -> list[str]:
        """Returns the warnings."""
        try:
            warnings, callbacks = [], list(self._callbacks.items())
        except InputError as error:  # it was there for the check, but a node may lack it
            return [str(error)]
        for name, callback in reversed(callbacks) if hook.endswith("_end") else callbacks:
            try:
                if method := _method(callback, hook) or _method(callback, hook.replace("on_run", "on_multirun")):
                    method(**arguments)
            except Exception as error:
                warnings.append(f"hydra.callbacks.{name} raised {describe(error)} in {hook}.")
        return warnings


def _built(settings: dict[str, Any]) -> dict[str, Any]:
    built = {}
    for name, each in settings.items():
        try:
            built[name] = instantiate(each)
        except Exception as error:
            raise InputError.of(f"hydra.callbacks.{name}", describe(error.__cause__ or error)) from None
        if not any(attribute.startswith("on_") for attribute in dir(built[name])):
            raise InputError.of(f"hydra.callbacks.{name}", "needs a _target_ that names a Hydra Callback.")
    return built


def _method(callback: Any, hook: str) -> Any:
    is_its_own = getattr(type(callback), hook, None) is not getattr(Callback, hook, None)
    return getattr(callback, hook) if is_its_own else None


def check_callbacks(launcher: LauncherConfig, address: str, fix: str = "") -> None:
    if launcher.callbacks:
        with Child(address, lambda settings: len(_built(settings))) as child:
            try:
                child.call(launcher.callbacks)
            except InputError as error:
                raise InputError(f"{error} {fix}".rstrip()) from None


@contextmanager
def around_sweep(
    launcher: LauncherConfig, spec: JobSpec, folder: Path, is_grid: bool, address: str, warn: Warn
) -> Iterator[None]:
    """`spec` is the first job's. The last hook comes when the winner and the report are there."""
    if not launcher.callbacks:
        yield
        return
    config = _config(spec, {"output_dir": store.shown(folder.parent), "name": folder.name}, str(folder))
    with Child(address, Hooks(launcher.callbacks)) as child:

        def call(moment: str) -> None:
            hook = f"on_{'multirun' if is_grid else 'run'}_{moment}"
            try:
                warnings = child.call(hook, {"config": config, "config_name": launcher.command.config_name})
            except PipelineError as error:
                warnings = [f"hydra.callbacks failed in {hook}: {error}"]
            for each in warnings:
                warn(each)

        call("start")
        yield
        call("end")


def around_job(settings: dict[str, Any], job: Job, work: Callable[[Job], None]) -> None:
    """A job's return value is its test mean. Warnings go to its log."""
    hooks, config = Hooks(settings), _config(job.spec, {}, str(job.folder))
    warnings = hooks("on_job_start", {"config": config, "task_function": work})
    work(job)
    outcome, result = JobReturn(cfg=config, working_dir=str(job.folder), status=JobStatus.COMPLETED), job.result
    if result and result.status != "finished":
        outcome.status, outcome.return_value = JobStatus.FAILED, RunError(result.error or result.status)
    else:
        outcome.return_value = result and result.test_mean
    for each in (*warnings, *hooks("on_job_end", {"config": config, "job_return": outcome})):
        with job.log_file.open("a", encoding="utf-8") as log:
            print(f"Warning: {each}", file=log)


def _config(spec: JobSpec, more: dict[str, Any], folder: str) -> DictConfig:
    hydra = {"runtime": {"output_dir": folder}, "run": {"dir": folder}, "sweep": {"dir": folder}}
    return OmegaConf.create(escaped(spec.plain(exclude=set(JobSpec.FOUND)) | more | {"hydra": hydra}))
