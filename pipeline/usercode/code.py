"""Loads references, and keeps copies of the user's files beside what was trained with them."""

import importlib
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from pipeline.errors import InputError, describe, suggest
from pipeline.spec import Source
from pipeline.storage.store import sha256, staged
from pipeline.storage.workspace import relocated
from pipeline.usercode.extras import install_hint
from pipeline.usercode.pinned import File, pinned
from pipeline.usercode.scan import find_source, split

T = TypeVar("T")
_LEFT_IN: dict[str, str] = {}  # by module or file


@dataclass(frozen=True)
class UserCode:
    """Imports a reference in `sources` as it was at launch, from its copy in `kept` if need be."""

    sources: Mapping[str, Source] = field(default_factory=dict)
    kept: Path | None = None

    def module(self, reference: str) -> ModuleType:
        where, _ = split(reference)
        if not where:
            raise InputError(f"{reference} is not an import path. Write module:Name or file.py:Name.")
        try:
            with self.active(reference) as names, _directory_restored(where):
                return importlib.import_module(names.get(reference, where))
        except InputError:
            raise
        except ModuleNotFoundError as error:
            fix = install_hint(error.name) or "Check the name, or install it."
            raise InputError(f"importing {where} failed: {error}. {fix}") from error
        except (Exception, SystemExit) as error:
            raise InputError(f"importing {where} raised {describe(error)}") from error

    def load(self, reference: str) -> Any:
        where, name = split(reference)
        module = self.module(reference)
        if not hasattr(module, name):
            public = [key for key, value in vars(module).items() if callable(value) and key[0] != "_"]
            raise InputError(f"{where} has no {name}. {suggest(name, public, otherwise='')}".rstrip())
        return getattr(module, name)

    def load_class(self, reference: str, base: type[T]) -> type[T]:
        found = self.load(reference)
        if not (isinstance(found, type) and issubclass(found, base)):
            raise InputError(f"{reference} is not a subclass of {base.__module__}.{base.__name__}.")
        return found

    @contextmanager
    def active(self, *references: str) -> Iterator[dict[str, str]]:
        """Pins what the references import, for code that imports as it runs. Yields their modules' names."""
        names = {}
        with ExitStack() as stack:
            for reference in references:
                where, _ = split(reference)
                if source := self.sources.get(reference) or (find_source(reference) if where else None):
                    name = names[reference] = _module_name(where, source)
                    files = {key: self._file(each) for key, each in {**source.imports, name: source}.items()}
                    _make_importable(name, relocated(source.path))
                    stack.enter_context(pinned(source.digest, files))
            yield names

    def keep(self, folder: Path, durable: bool = True) -> None:
        """Copies the user's files into `folder`, where `UserCode(sources, kept=folder)` finds them."""
        for source in self.sources.values():
            for each in (source, *source.imports.values()):
                with staged(folder / kept_name(each), durable) as draft:
                    draft.write_bytes(self._file(each).content)

    def changed(self) -> list[str]:
        """Returns the user's files that are no longer as they were at launch."""
        files = (self._file(each) for source in self.sources.values() for each in (source, *source.imports.values()))
        return sorted({str(file.path) for file in files if not file.is_unchanged})

    def _file(self, source: Source) -> File:
        original = relocated(source.path)
        for place in (original, *([self.kept / kept_name(source)] if self.kept else [])):
            with suppress(OSError):
                if sha256(content := place.read_bytes()) == source.sha256:
                    return File(original, content, is_unchanged=place == original)
        raise InputError(f"{source.path} has changed or gone since launch. Restore it.")


@contextmanager
def _directory_restored(where: str) -> Iterator[None]:
    home = Path.cwd()
    try:
        yield
    finally:
        if Path.cwd() != home:
            _LEFT_IN[where] = str(Path.cwd())
            os.chdir(home)


def folder_after_import(reference: str) -> str | None:
    """Returns the directory that the reference's module changed to as it was imported, or None."""
    return _LEFT_IN.get(split(reference)[0])


def is_edited(source: Source) -> bool:
    """Whether the file, or one that it imports, now has other content. One that cannot be read does not count."""
    for each in (source, *source.imports.values()):
        with suppress(OSError):
            if sha256(Path(each.path).read_bytes()) != each.sha256:
                return True
    return False


def kept_name(source: Source) -> str:
    return f"code/{source.sha256[:8]}/{Path(source.path).name}"


def _module_name(where: str, source: Source) -> str:
    """Returns the name to import it under. A file's name includes its hash, so that two `env.py` files never clash."""
    return f"{Path(where).stem.replace('.', '_')}_{source.digest[:8]}" if where.endswith(".py") else where


def _make_importable(name: str, file: Path) -> None:
    """Adds the file's root to `sys.path`, for the imports that reading the file does not reveal."""
    depth = name.count(".") + (file.name == "__init__.py")
    if (root := str(file.parents[min(depth, len(file.parents) - 1)])) not in sys.path:
        sys.path.append(root)
