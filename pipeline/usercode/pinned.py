"""Imports a user's modules as they were at launch, whatever has happened to their files since."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

_ON_LEAVE: dict[str, dict[str, ModuleType]] = {}  # by digest: modules that are out of `sys.modules` for now
_ACTIVE: set[str] = set()


class File(NamedTuple):
    """A file's content at launch. `path` is where it was, and becomes `__file__` so that data beside it is found."""

    path: Path
    content: bytes
    is_unchanged: bool


class _Importer(MetaPathFinder, Loader):
    def __init__(self, files: Mapping[str, File]) -> None:
        self._files = files

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if (file := self._files.get(name)) is None:
            is_gone = any(other.startswith(f"{name}.") for other in self._files)
            return (PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)) if is_gone else None
        spec = ModuleSpec(name, self, origin=str(file.path))
        spec.has_location = True
        if file.path.name == "__init__.py":
            spec.submodule_search_locations = [str(file.path.parent)]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        file = self._files[module.__name__]
        assert module.__spec__ is not None
        # From here on it is an ordinary module, which can be pickled by value without this package.
        module.__loader__ = module.__spec__.loader = SourceFileLoader(module.__name__, str(file.path))
        exec(compile(file.content, file.path, "exec", dont_inherit=True), vars(module))


@contextmanager
def pinned(digest: str, files: Mapping[str, File]) -> Iterator[None]:
    """Within the block, importing a name in `files` gives that content.

    If that is what a plain import would give, the modules stay. Otherwise, as with an edited file or two
    folders that each have a `utils.py`, they stand in for their namesakes only until the block ends.
    """
    if digest in _ACTIVE:
        yield
        return
    is_plain = digest not in _ON_LEAVE and all(
        file.is_unchanged and getattr(sys.modules.get(name), "__file__", str(file.path)) == str(file.path)
        for name, file in files.items()
    )
    tops = set() if is_plain else {name.partition(".")[0] for name in files}
    namesakes = _swap(tops, _ON_LEAVE.get(digest, {}))
    sys.meta_path.insert(0, importer := _Importer(files))
    _ACTIVE.add(digest)
    try:
        yield
    finally:
        _ACTIVE.remove(digest)
        sys.meta_path.remove(importer)
        if tops:
            _ON_LEAVE[digest] = _swap(tops, namesakes)


def _swap(tops: set[str], incoming: Mapping[str, ModuleType]) -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] in tops] if tops else []
    outgoing = {name: sys.modules.pop(name) for name in names}
    sys.modules.update(incoming)
    return outgoing
