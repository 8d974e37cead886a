"""Finds the stored agents that `evaluate` was pointed at."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pipeline import store
from pipeline.agent.locate import is_agent, is_uri
from pipeline.errors import InputError, collecting, suggest
from pipeline.spec import SweepSpec

# Folders that a search for agents passes over, each with the neighbour that shows it to be one of ours.
_BESIDE = {
    "artifacts": "mlflow.db",
    "best": "jobs",
    "start": "config.yaml",
    "models": "sweep.json",
    "trials": "search.json",
}


@dataclass
class Found:
    """Each agent folder and zip, with its name in the selection."""

    agents: dict[Path, str] = field(default_factory=dict)
    zips: dict[Path, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.agents) + len(self.zips)


def find(sources: Sequence[str], sweep: SweepSpec, home: Path, scratch: Path) -> Found:
    """Paths are named from `home`, the folder that the selection goes to."""
    everything, problems = Found(), list[str]()
    for source in sorted(set(sources)):
        found = Found()
        with collecting(problems):
            for name, path in _places(source, sweep, home, scratch).items():
                _search(path, name, found, set())
            if not found:
                raise InputError(f"{source} holds no agent folder and no zip.")
        everything.agents |= found.agents
        everything.zips |= found.zips
    if problems:
        raise InputError(*problems)
    return everything


def _places(source: str, sweep: SweepSpec, home: Path, scratch: Path) -> dict[str, Path]:
    if is_uri(source):
        from pipeline.tracking.fetch import ArtifactFetcher

        return ArtifactFetcher(sweep, scratch).folders(source)
    path = Path(source).expanduser()
    paths = [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not paths:
        near = suggest(source, map(str, path.parent.glob("*")), otherwise="")
        raise InputError(f"there is no {source} (looking from {Path.cwd()}). {near}".rstrip())
    return {store.relative(path.resolve(), home): path.resolve() for path in paths}


def _search(path: Path, name: str, found: Found, visited: set[Path]) -> None:
    if path.suffix == ".zip" and path.is_file():
        found.zips[path] = name
    elif is_agent(path):
        found.agents[path] = name
    elif path.is_dir() and (real := path.resolve()) not in visited:  # links may run in a circle
        visited.add(real)
        for child in sorted(path.iterdir()):
            if not _is_passed_over(child):
                _search(child, f"{name}/{child.name}", found, visited)


def _is_passed_over(path: Path) -> bool:
    """Drafts and caches, MLflow's artifacts, a search's trials, and the winners of a sweep whose jobs are at hand."""
    beside = _BESIDE.get(path.name)
    return path.name.startswith(".") or bool(beside and path.with_name(beside).exists())
