"""Lists what a job or a request reads: its files, its libraries and its secrets. This runs in the driver."""

import os
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pipeline import provenance, secrets
from pipeline.agent.manifest import read_manifest
from pipeline.config.environment import looks_secret
from pipeline.config.hydra.launcher import LauncherConfig
from pipeline.data import DataHasher
from pipeline.errors import is_library_file
from pipeline.evaluation.baseline import pinned_folder
from pipeline.evaluation.score_cache import Request, RuleRequest
from pipeline.launch.dask import files
from pipeline.launch.dask.needs import Needs, versions_needed
from pipeline.processes import Child
from pipeline.records import Job
from pipeline.spec import AlgoSpec, EnvSpec, calls
from pipeline.storage import workspace
from pipeline.usercode import UserCode, find_sources


class Workspace(NamedTuple):
    """How a worker is to copy the driver's surroundings. Each path is absolute, and is the driver's own."""

    files: dict[str, str | None]  # with their hashes. A job's own changing files have none, and are not cached.
    cwd: Path
    folders: list[Path]  # that the env writes into
    import_path: list[Path]
    variables: dict[str, str]


class _Reads(NamedTuple):
    env: EnvSpec
    algo: AlgoSpec | None
    code: UserCode
    references: list[str]  # to code that is not among the `code`'s sources
    data: list[str]
    agents: list[Path]
    secrets: list[str]


class Inputs:
    def __init__(self, launcher: LauncherConfig, address: str) -> None:
        self._launcher, self._address, self._hasher = launcher, address, DataHasher()
        copied = {name: os.environ[name] for name in launcher.env_copy}
        self._variables = launcher.stored_variables | {k: v for k, v in copied.items() if not looks_secret(k, v)}
        self._versions: dict[str, dict[str, str]] = {}

    def needs(self, item: Job | Request) -> Needs:
        env, algo, code, references, *_, names = self._reads(item)
        classes = algo and [algo.name, algo.policy, sorted(map(str, algo.policy_kwargs.values()))]
        if (key := repr([env.id, env.wrappers, classes, code.sources, references])) not in self._versions:
            with Child(self._address, versions_needed, os.devnull) as child:
                self._versions[key] = child.call(env, algo, code, references)
        unsent = {*self._launcher.variables, *self._launcher.env_copy} - self._variables.keys()
        return Needs(self._versions[key], sorted({*names, *unsent, *secrets.names_in(self._launcher.callbacks)}))

    def workspace(self, item: Job | Request) -> Workspace:
        reads = self._reads(item)
        sources = {**reads.code.sources, **find_sources(reads.references)}.values()
        paths = [Path(each.path) for source in sources for each in (source, *source.imports.values())]
        paths += [file for name in reads.data for file in self._hasher.files_read(name, reads.env)]
        paths += [file for folder in reads.agents for file in _files_in(folder)]
        own = list(_files_in(item.folder)) if isinstance(item, Job) else []
        hashes = {
            os.path.abspath(path): None if own and path.parent == reads.code.kept else _hash(path)  # noqa: PTH100 (links stay)
            for path in (*paths, *own)
            if path.is_file()
        }
        variables = {workspace.HOME: str(Path.home()), provenance.COMMIT: provenance.environment()["git_commit"] or ""}
        variables |= {name: os.environ[name] for name in {"MINARI_DATASETS_PATH"} & os.environ.keys()}
        own_paths = [path for path in map(Path.absolute, map(Path, sys.path)) if not is_library_file(path / "_")]
        outputs = (Path(os.path.abspath(Path(name).expanduser())) for name in reads.env.outputs)  # noqa: PTH100
        folders = [folder for path in outputs for folder in (path.parent, path) if folder.is_dir()]
        return Workspace(hashes, Path.cwd(), folders, own_paths, variables | self._variables)

    def _reads(self, item: Job | Request) -> _Reads:
        if isinstance(item, Job):
            spec, targets = item.spec, (each["_target_"] for each in self._launcher.callbacks.values())
            references = [*targets, *dict(calls(spec.train.callbacks)).keys() - spec.sources.keys()]
            agents = _pinned([*spec.eval.opponents.values(), spec.train.demonstrations or ""], item.folder)
            code, data = UserCode(spec.sources, item.folder), [*spec.data.training, *spec.data.evaluation]
            return _Reads(spec.env, spec.algo, code, references, data, agents, secrets.names_in(spec.plain()))
        task, folder = item.task, item.candidate.folder
        manifest = read_manifest(folder)[0]
        env, code = task.env_under(manifest.env, item.split), UserCode(manifest.sources | task.sources, folder)
        agents = [folder, *(each.folder for each in item.opponents), *_pinned(item.named_opponents.values(), folder)]
        data = [*task.data, *(manifest.job.data.evaluation if manifest.job else ())]
        rules = [item.rule] if isinstance(item, RuleRequest) else []
        return _Reads(env, None, code, rules, data, agents, secrets.names_in(env.plain()))


def _pinned(references: Iterable[str], near: Path) -> list[Path]:
    return [folder for reference in references if (folder := pinned_folder(reference, near))]


def _files_in(folder: Path) -> Iterator[Path]:
    return (folder / name for name in files.stamps_in(folder))


def _hash(path: Path) -> str:
    return _hash_as_of(path, (own := path.stat()).st_ino, own.st_mtime_ns, own.st_size)


@lru_cache(maxsize=2**18)
def _hash_as_of(path: Path, *_: int) -> str:
    return files.sha256_of(path)
