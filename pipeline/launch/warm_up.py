"""Has the fork server import, once, what each job would otherwise import for itself."""

import os
from collections.abc import Collection

from pipeline.algos.fused import cache
from pipeline.errors import PipelineError, RunError
from pipeline.launch.session import Session
from pipeline.processes import Child, preload
from pipeline.spec import JobSpec
from pipeline.sweep import handlers

_OPTIMISERS = "torch._dynamo"  # a torch optimiser imports it, which takes longer than a small job
_KERNELS = "pipeline.algos.fused.loaded"


def before_checks(jobs: Collection[JobSpec], session: Session) -> None:
    """A guess at the engines, so that the server can work while the driver imports MLflow."""
    may_be_fused = {spec.algo.name in ("a2c", "ppo") and spec.train.engine != "sb3" for spec in jobs}
    preload(session.address, "pipeline.launch.hydra_launcher", "pipeline.launch.supervision")
    if False in may_be_fused:
        preload(session.address, _OPTIMISERS)
    if True in may_be_fused and cache.marker().exists():
        preload(session.address, _KERNELS)


def before_launch(jobs: Collection[JobSpec], session: Session) -> None:
    engines = {spec.train.engine for spec in jobs}
    if "sb3" in engines:
        preload(session.address, _OPTIMISERS)
    if "fused" in engines:
        if not cache.marker().exists():
            _compile(session)
        preload(session.address, _KERNELS)


def _compile(session: Session) -> None:
    """In a child, since a server that is busy importing cannot be stopped."""
    session.terminal.say(f"Compiling the fused engine. This happens once, into {cache.folder().parent}")
    with session.terminal.busy("Compiling"), Child(session.address, handlers.load, os.devnull) as child:
        child.ask(_KERNELS)
        try:
            child.answer()
        except PipelineError as error:
            raise RunError(f"the fused engine cannot be compiled: {error}. Add train.engine=sb3.") from error
