"""Finds and hashes the data files that an env's settings name, so that changed data is never taken for the same."""

import glob
import hashlib
import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from typing import Any

from pipeline.errors import InputError, Problem, raise_if_any
from pipeline.spec import DataRecord, EnvSpec, EvalSpec, JobSpec, calls
from pipeline.storage import store
from pipeline.storage.workspace import with_relocated_paths

MAX_FILES = 200_000
_CHUNK = 2**25  # bytes; the chunks of a large file are hashed on several cores
_SETTLED_SECONDS = 2  # a file that was written this lately may be written again under the same time stamp
Hashes = dict[str, str]  # by the path or glob, as the user named it


class DataHasher:
    """Hashes data files, with a cache on disk. It looks at each path only once, so make one for each launch."""

    def __init__(self, output_root: Path | None = None) -> None:
        self._not_data = [Path.cwd(), *filter(None, [output_root])]  # nor is any folder that has one of them
        self._files: dict[str, list[Path]] = {}
        self._hashes: dict[tuple[str, tuple[str, ...]], str | None] = {}

    def record(self, spec: JobSpec, check_started: float) -> JobSpec:
        """Returns `spec` with its data's hashes. Files that the env wrote during the check join `env.outputs`."""
        env, data, log = spec.env, spec.data, spec.train.log_path
        fault = f"matches no file (looking from {Path.cwd()})."
        raise_if_any([Problem("env.data", f"{name} {fault}") for name in env.data if not self._files_of(name)])
        named = {*_texts(_training_values(env, data)), *_texts(_evaluation_values(env, spec.eval, data)), *env.data}
        written = {pattern for name in named - {*env.outputs} for pattern in self._written(name, check_started)}
        env = env.replace(outputs=(*env.outputs, *sorted(written - {*env.outputs})))
        without_test = spec.eval.replace(test_env_kwargs={}, test_scenarios=None)
        data = data.replace(
            training=self._of([_training_values(env, data), log and str(log)], env, {}),
            validation=self._of(_evaluation_values(env, without_test, data), env, {}),
            evaluation=self._of(_evaluation_values(env, spec.eval, data), env, {}),
        )
        return spec.replace(env=env, data=data)

    def of_evaluation(self, env: EnvSpec, settings: EvalSpec, data: DataRecord) -> Hashes:
        """Hashes the data of an evaluation. A missing file keeps its hash in `data`, so that its scores are kept."""
        return self._of(_evaluation_values(env, settings, data), env, data.evaluation)

    def changed(self, recorded: Hashes, env: EnvSpec) -> list[str]:
        return [name for name in recorded if name not in env.outputs and self._hash(name, env) != recorded[name]]

    def _of(self, values: Any, env: EnvSpec, missing: Hashes) -> Hashes:
        names = sorted({*_texts(values), *env.data} - {*env.outputs})
        return {name: digest for name in names if (digest := self._hash(name, env) or missing.get(name))}

    def _written(self, name: str, since: float) -> Iterator[str]:
        """Yields the files written lately. In a folder it yields `*.suffix`, since logs tend to get new names."""
        for file in self._files_of(name):
            if since <= file.stat().st_mtime <= time.time() + 1:
                is_kind = file.suffix and Path(name).expanduser() != file
                yield f"{glob.escape(str(file.parent))}/*{file.suffix}" if is_kind else str(file)

    def _files_of(self, name: str) -> list[Path]:
        if name not in self._files:
            self._files[name] = sorted(islice(_files(name, self._not_data), MAX_FILES + 1))
            if len(self._files[name]) > MAX_FILES:
                fix = "Put it in env.outputs to leave it out, and put an index of it in env.data."
                raise InputError.of("env.data", f"{name} has over {MAX_FILES:,} files, the limit for hashing. {fix}")
        return self._files[name]

    def files_read(self, name: str, env: EnvSpec) -> list[Path]:
        """Returns the files that `name` matches, less the env's outputs."""
        return [file for file in self._files_of(name) if not any(_is_in(file, each) for each in env.outputs)]

    def _hash(self, name: str, env: EnvSpec) -> str | None:
        """Returns the hash of `files_read`, or None if there are none."""
        if (key := (name, env.outputs)) not in self._hashes:
            files = self.files_read(name, env)
            try:
                self._hashes[key] = _cached_hash(files) if files else None
            except OSError as error:
                fix = "If the env does not read it, name it in env.outputs."
                raise InputError.of("env.data", f"{error.filename} cannot be read: {error.strerror}. {fix}") from None
        return self._hashes[key]


def _is_in(file: Path, output: str) -> bool:
    return file.is_relative_to(output) or fnmatch(str(file), output)


def _training_values(env: EnvSpec, data: DataRecord) -> Any:
    return [data.defaults | env.kwargs, [kwargs for _, kwargs in calls(env.wrappers)], env.curriculum]


def _evaluation_values(env: EnvSpec, settings: EvalSpec, data: DataRecord) -> Any:
    validation = data.defaults | env.kwargs | settings.env_kwargs
    scenarios = [settings.scenarios_of("validation"), settings.scenarios_of("test")]
    return [validation, settings.test_env_kwargs, [kwargs for _, kwargs in calls(env.wrappers)], scenarios]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(item)


def _files(name: str, not_data: list[Path]) -> Iterator[Path]:
    """Yields the files that a path or a glob names. Only regular files count, so a device or a pipe is never read."""
    # A Dask worker's own file at that path counts before the copy that it was sent, since the env may open it.
    pattern = os.path.expanduser(name if os.path.lexists(name) else with_relocated_paths(name))  # noqa: PTH111 (never raises)
    is_glob = glob.has_magic(pattern) and bool({"/", "."} & set(pattern))  # a bare * is more likely a query's
    with suppress(ValueError):  # text with a null character
        for match in [pattern] if os.path.exists(pattern) else glob.iglob(pattern, recursive=True) if is_glob else ():  # noqa: PTH110, PTH207
            if (path := Path(match)).is_file():
                yield path
            elif not any(other.is_relative_to(path.resolve()) for other in not_data):
                yield from _beneath(path)


def _beneath(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        yield from (file for name in names if not name.startswith(".") and (file := Path(parent, name)).is_file())


def _cached_hash(files: list[Path]) -> str:
    stats = [file.stat() for file in files]
    stamps = [
        (os.fsencode(f.absolute()), s.st_size, s.st_mtime_ns, s.st_ctime_ns) for f, s in zip(files, stats, strict=True)
    ]
    entry = store.cache_folder("data") / store.sha256(repr(stamps).encode())
    with suppress(OSError):
        if len(known := entry.read_text()) == 64 and known.isalnum():
            return known
    chunks = [(file, start) for file, s in zip(files, stats, strict=True) for start in range(0, s.st_size + 1, _CHUNK)]
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
        digests = list(threads.map(_chunk_digest, chunks))
    digest = store.sha256(repr([[file.name for file in files] if len(files) > 1 else [], digests]).encode())
    if time.time() - max(each.st_ctime for each in stats) > _SETTLED_SECONDS:
        store.write_text(entry, digest, durable=False)
    return digest


def _chunk_digest(chunk: tuple[Path, int]) -> bytes:
    with chunk[0].open("rb") as file:
        file.seek(chunk[1])
        return hashlib.sha256(file.read(_CHUNK)).digest()
