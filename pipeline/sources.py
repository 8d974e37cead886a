"""Finds the agents that a source names. A source is a path, a glob, an MLflow URI or a run's id."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.agent.manifest import FILE
from pipeline.errors import InputError, Problem, collecting, raise_if_any, suggest
from pipeline.records import BEST_SO_FAR, REPLACED, Job, Selection, TaskSelection
from pipeline.spec import SweepSpec
from pipeline.storage import store
from pipeline.tracking.settings import mlflow_settings

# Folders that a search for agents passes over, each with the neighbour that shows it to be one of ours.
_BESIDE = {
    "artifacts": "mlflow.db",
    "best": "jobs",
    "start": "config.yaml",
    "models": "sweep.json",
    REPLACED: "sweep.json",
    "trials": "sweep.json",
}


def locate(source: str, sweep: SweepSpec, scratch: Path | None = None, as_jobs: bool = False) -> dict[str, Path]:
    """Returns a source's local paths, each keyed by its URI or else by its own path. `sweep` says where MLflow is.

    With `as_jobs`, a sweep's run or an experiment stands for its jobs. Downloads go into `scratch`.
    """
    path = Path(source).expanduser()
    if re.fullmatch(r"[0-9a-f]{32}", source) and not path.exists():
        source = f"runs:/{source}"
    if source.startswith(("runs:", "models:", "mlflow:")):
        with mlflow_settings():
            from pipeline.tracking.fetch import ArtifactFetcher

            fetcher = ArtifactFetcher(sweep, scratch)
            return fetcher.folders(source) if as_jobs else {source: fetcher.folder(source)}
    paths = [path] if path.exists() else list(map(Path, sorted(glob.glob(str(path), recursive=True))))  # noqa: PTH207
    if not paths:
        near = suggest(source, map(str, path.parent.glob("*")), otherwise="")
        raise InputError(f"there is no {source} (looking from {Path.cwd()}). {near}".rstrip())
    return {str(path.absolute()): path.absolute() for path in paths}


def one_path(source: str | os.PathLike[str], sweep: SweepSpec) -> Path:
    path, *others = locate(os.fspath(source), sweep).values()
    if others:
        raise InputError(f"{source} matches {1 + len(others)} paths. Name one, such as {store.shown(path)}.")
    return path


def agent_folder(source: str | os.PathLike[str], sweep: SweepSpec, task: str | None = None) -> Path:
    """Returns the folder of a source's one agent. A sweep means its winner, and a job the checkpoint that it picked."""
    path = one_path(source, sweep)
    if selection := Selection.find(path):
        return path / chosen_task(selection, task, path).best.agent
    if (path / BEST_SO_FAR).exists():
        return path / BEST_SO_FAR
    if (path / "sweep.json").exists():
        raise InputError(f"{path} has no winner, since it has not finished. Resume it, or name a checkpoint.")
    if Job(path).config_file.exists():
        return _pick(Job(path))
    if _is_agent(path):
        return path
    if path.suffix == ".zip":
        raise InputError(f"{path} is a zip. `python -m pipeline evaluate {path.name} env.id=...` imports it.")
    raise InputError(f"{path} is not a sweep, a job or an agent folder. Name one, such as outputs/NAME.")


def task_won_by(agent: Path) -> TaskSelection | None:
    """Returns the result that has this agent folder as its winner, if the folder is inside that sweep."""
    for home in list((folder := agent.resolve()).parents)[: len(["jobs", "JOB", "checkpoints", "STEP"])]:
        for task in selection.tasks if (selection := Selection.find_intact(home)) else ():
            if folder in (home / task.best.agent, home / task.best.source):
                return task
    return None


def chosen_task(selection: Selection, wanted: str | None, path: Path) -> TaskSelection:
    if not selection.tasks:
        raise InputError(f"{path} has no winner, since every job failed. Its selection.json has the causes.")
    found = [task for task in selection.tasks if wanted in (None, task.name, task.env)]
    if len(found) != 1:
        fault = "has several tasks" if found else f"has no task {wanted}"
        names = "; ".join(task.heading for task in selection.tasks)
        raise InputError(f"{path} {fault}. Give --task, or task= in Python, one of these names: {names}.")
    return found[0]


def _pick(job: Job) -> Path:
    result = job.result
    if result is None or result.best_step is None:
        fix = f"Name a checkpoint, such as {job.checkpoints[-1]}." if job.checkpoints else "It saved none."
        raise InputError(f"{job.folder} did not finish, so it picked no checkpoint. {fix}")
    return job.checkpoint(result.best_step)


@dataclass
class Found:
    """The agent folders and zips that were found, each with its name in the selection."""

    agents: dict[Path, str] = field(default_factory=dict)
    zips: dict[Path, str] = field(default_factory=dict)


def all_agents(sources: Sequence[str], sweep: SweepSpec, home: Path, scratch: Path) -> Found:
    """Finds every agent beneath the sources. Names are relative to `home`, the folder that the selection goes to."""
    everything, problems = Found(), list[Problem]()
    for source in sorted(set(sources)):
        found = Found()
        with collecting(problems):
            for name, path in locate(source, sweep, scratch, as_jobs=True).items():
                real = path.resolve()
                _search(real, store.relative(real, home) if name == str(path) else name, found, set())
            if found == Found():
                raise InputError(f"{source} holds no agent folder and no zip.")
        everything.agents |= found.agents
        everything.zips |= found.zips
    raise_if_any(problems)
    return everything


def _is_agent(path: Path) -> bool:
    """Returns whether the path is an agent folder. A damaged one counts, so that it is reported and not skipped."""
    is_checkpoint = path.parent.name == "checkpoints" and Job(path.parents[1]).config_file.exists()
    if is_checkpoint or (path / "policy.safetensors").exists():
        return path.is_dir()
    return (path / FILE).is_file() and b'"format": "agent"' in (path / FILE).read_bytes()[:100]


def _search(path: Path, name: str, found: Found, visited: set[Path]) -> None:
    if path.suffix == ".zip" and path.is_file():
        found.zips[path] = name
    elif _is_agent(path):
        found.agents[path] = name
    elif path.is_dir() and (real := path.resolve()) not in visited:  # links may run in a circle
        visited.add(real)
        for child in sorted(path.iterdir()):
            if not _is_passed_over(child):
                _search(child, f"{name}/{child.name}", found, visited)


def _is_passed_over(path: Path) -> bool:
    """Returns whether the search for agents skips this path.

    It skips drafts, caches, MLflow's artifacts, a search's trials, and the winners of a sweep whose jobs are there.
    """
    beside = _BESIDE.get(path.name)
    return path.name.startswith(".") or bool(beside and path.with_name(beside).exists())
