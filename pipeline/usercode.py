"""Finds the classes and functions that a config names: `pkg.mod.Name`, `pkg.mod:Name` or `file.py:Name`."""

import importlib
import importlib.util
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from pipeline.errors import InputError, describe, suggest
from pipeline.spec import Source
from pipeline.store import sha256

T = TypeVar("T")

# Top-level modules of optional dependencies, and the extra that brings each.
EXTRAS = {
    "Box2D": "box2d",
    "imageio_ffmpeg": "video",
    **dict.fromkeys(["onnx", "onnxruntime", "onnxscript"], "onnx"),
}


def install_hint(extra: str) -> str:
    return f'Install it with `scripts/setup --all`, or `pip install ".[{extra}]"` in the project\'s folder.'


def require(module: str, purpose: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise InputError(f"{purpose} needs the {EXTRAS[module]} extra. {install_hint(EXTRAS[module])}")


def split(reference: str) -> tuple[str, str]:
    """The module or file of a reference, and the name inside it."""
    where, _, name = reference.rpartition(":" if ":" in reference else ".")
    return where, name


@dataclass(frozen=True)
class UserCode:
    """Imports references as they were at launch, as far as `sources` and the copies in `kept` allow."""

    sources: Mapping[str, Source] = field(default_factory=dict)
    kept: Path | None = None

    def module(self, reference: str) -> ModuleType:
        where, _ = split(reference)
        if not where:
            raise InputError(f"{reference} is not an import path. Write module:Name or file.py:Name.")
        try:
            if where.endswith(".py"):
                return self._import_file(reference)
            return self._import_module(reference)
        except InputError:
            raise
        except ModuleNotFoundError as error:
            missing = (error.name or where).partition(".")[0]
            fix = install_hint(EXTRAS[missing]) if missing in EXTRAS else "Check the name, or install it."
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

    def keep(self, folder: Path) -> None:
        """Copies the user's files into `folder`, where `UserCode(sources, kept=folder)` finds them."""
        for reference, source in self.sources.items():
            if file := self._unchanged_file(reference):
                target = folder / kept_name(source)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target)

    def _unchanged_file(self, reference: str) -> Path | None:
        source = self.sources[reference]
        places = [Path(source.path), Path(split(reference)[0])]
        if self.kept:
            places.append(self.kept / kept_name(source))
        return next((p for p in places if p.is_file() and sha256(p.read_bytes()) == source.sha256), None)

    def _import_file(self, reference: str) -> ModuleType:
        if source := self.sources.get(reference):
            file = self._unchanged_file(reference)
            if file is None:
                raise InputError(f"{source.path} has changed or gone since launch. Restore it.")
            _make_importable(Path(source.path).parent)
        else:
            file = Path(split(reference)[0]).expanduser()
            if not file.is_file():
                near = suggest(str(file), map(str, file.parent.glob("*.py")), otherwise="")
                raise InputError(f"there is no file {file} (looking from {Path.cwd()}). {near}".rstrip())
        _make_importable(file.resolve().parent)
        return _execute(file.resolve())

    def _import_module(self, reference: str) -> ModuleType:
        where, _ = split(reference)
        if source := self.sources.get(reference):
            file = Path(source.path)
            depth = where.count(".") + (file.name == "__init__.py")
            _make_importable(file.parents[min(depth, len(file.parents) - 1)])
            copy = self._unchanged_file(reference)
            if depth == 0 and copy and copy != file:
                return _execute(copy)
        _make_importable(Path.cwd())
        return importlib.import_module(where)


def kept_name(source: Source) -> str:
    return f"code/{source.sha256[:8]}/{Path(source.path).name}"


def _find_source(reference: str) -> Source | None:
    """The file behind a reference, if it is the user's own rather than part of an installed package."""
    file = getattr(UserCode().module(reference), "__file__", None)
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    if file is None or Path(file).is_relative_to(Path(__file__).parent):
        return None
    if not split(reference)[0].endswith(".py") and any(Path(file).is_relative_to(p) for p in installed):
        return None
    return Source(path=str(Path(file).resolve()), sha256=sha256(Path(file).read_bytes()))


def find_sources(references: Iterable[str | None]) -> dict[str, Source]:
    found = {ref: _find_source(ref) for ref in references if ref and split(ref)[0]}
    return {reference: source for reference, source in found.items() if source}


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def _execute(file: Path) -> ModuleType:
    """Imports a file under a name made from its content, so that two `env.py` files never meet."""
    content = file.read_bytes()
    name = f"{file.stem.replace('.', '_')}_{sha256(content)[:8]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # Compiled here, not by the loader, which would leave __pycache__ inside agent folders.
            exec(compile(content, file, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
