"""Has the fork server import, once, what each job would otherwise import for itself."""

import importlib
import os
from collections.abc import Collection

from pipeline import store
from pipeline.algos.engines import ENGINES, likely_engine
from pipeline.errors import PipelineError, RunError
from pipeline.launch.session import Session
from pipeline.processes import Child, preload
from pipeline.spec import JobSpec


def before_checks(jobs: Collection[JobSpec], session: Session) -> None:
    """So that the server can work while the driver imports MLflow."""
    preload(session.address, "pipeline.launch.hydra_launcher", "pipeline.launch.supervision")
    for engine in dict.fromkeys(map(likely_engine, jobs)):
        if engine.is_compiled():
            preload(session.address, engine.module)


def before_launch(jobs: Collection[JobSpec], session: Session) -> None:
    for name in sorted({spec.train.engine for spec in jobs}):
        if not ENGINES[name].is_compiled():
            _compile(name, session)
        preload(session.address, ENGINES[name].module)


def _compile(engine: str, session: Session) -> None:
    """In a child, since a server that is busy importing cannot be stopped."""
    session.terminal.say(f"Compiling the {engine} engine. This happens once, into {store.cache_folder()}")
    with session.terminal.busy("Compiling"), Child(session.address, _import, os.devnull) as child:
        child.ask(ENGINES[engine].module)
        try:
            child.answer()
        except PipelineError as error:
            raise RunError(f"the {engine} engine cannot be compiled: {error}. Add train.engine=sb3.") from error


def _import(module: str) -> None:
    importlib.import_module(module)
