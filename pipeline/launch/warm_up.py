"""Has the fork server import, once, what each job would otherwise import for itself."""

import gc
import importlib
import os
import time
from collections.abc import Collection, Mapping

from pipeline.engines.choice import ENGINES, likely_engine
from pipeline.errors import PipelineError, RunError
from pipeline.launch.session import Session
from pipeline.processes import Child, preload
from pipeline.spec import JobSpec
from pipeline.storage import store


def before_checks(jobs: Collection[JobSpec], session: Session) -> None:
    """Has the server start on its imports while the driver imports MLflow."""
    preload(session.address, "pipeline.launch.preloaded", "scipy.special")
    if any(spec.train.demonstrations for spec in jobs):  # they are cloned with torch's optimisers, on any engine
        preload(session.address, ENGINES["sb3"].module(""))
    for module, is_compiled in _modules(jobs).items():
        if is_compiled:
            preload(session.address, module)


def start_compiling(jobs: Collection[JobSpec], session: Session) -> dict[str, Child]:
    """Compiles the engines on a core that the checks leave idle. `before_launch` then waits only for what is left."""
    children = {module: session.keep(Child(session.address, _import, os.devnull)) for module in _uncompiled(jobs)}
    for module, child in children.items():
        child.ask(module)
    return children


def stop_compiling(children: Mapping[str, Child], but_for: Collection[JobSpec]) -> None:
    """Stops compiling the engines that, after the checks, no job needs."""
    for module in children.keys() - _uncompiled(but_for):
        children[module].hang_up()


def _modules(jobs: Collection[JobSpec]) -> dict[str, bool]:
    """Returns the modules that the jobs' engines are likely to need, each with whether it is compiled."""
    likely = dict.fromkeys((likely_engine(spec), spec.algo.implementation) for spec in jobs)
    return {engine.module(name): engine.is_compiled(name) for engine, name in likely}


def _uncompiled(jobs: Collection[JobSpec]) -> set[str]:
    return {module for module, is_compiled in _modules(jobs).items() if not is_compiled}


def before_launch(jobs: Collection[JobSpec], session: Session) -> float:
    """Returns the seconds that it waited for the compiler."""
    needed, started = sorted({(spec.train.engine, spec.algo.implementation) for spec in jobs}), time.monotonic()
    for name, engine in ENGINES.items():
        if missing := [algorithm for own, algorithm in needed if own == name and not engine.is_compiled(algorithm)]:
            where = f"This happens once, into {store.cache_folder()}"
            session.terminal.say(f"Compiling {', '.join(missing)} for the {name} engine. {where}")
            for algorithm in missing:
                if not engine.is_compiled(algorithm):  # an earlier one may share its module
                    _compile(name, algorithm, session)
    waited = time.monotonic() - started
    for name, algorithm in needed:
        preload(session.address, ENGINES[name].module(algorithm))
    return waited


def while_jobs_start() -> None:
    """Imports into the driver what it needs only after the jobs, at a time when it would wait for them anyway."""
    for module in ("scipy.special", "pipeline.report.page"):
        importlib.import_module(module)


def _compile(engine: str, algorithm: str, session: Session) -> None:
    """Compiles in a child, since a server that is busy importing cannot be stopped."""
    with session.terminal.busy("Compiling"), Child(session.address, _import, os.devnull) as child:
        child.ask(ENGINES[engine].module(algorithm))
        try:
            child.answer()
        except PipelineError as error:
            raise RunError(f"the {engine} engine cannot be compiled: {error}. Add train.engine=sb3.") from error


def _import(module: str) -> None:
    gc.set_threshold(100_000)  # compiling makes many objects and little garbage
    importlib.import_module(module)
