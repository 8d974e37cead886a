"""Finds the user's own files behind a reference, by reading them rather than running them."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pipeline.errors import InputError, is_library_file, suggest
from pipeline.spec import Source
from pipeline.storage.store import sha256
from pipeline.storage.workspace import relocated

_ENTRY_POINT = re.compile(r"([A-Za-z_][\w.]*):\w+")  # as given to gymnasium.register


def split(reference: str) -> tuple[str, str]:
    """Splits a reference into its module or file, and the name inside that."""
    where, _, name = reference.rpartition(":" if ":" in reference else ".")
    return where, name


def find_sources(references: Iterable[str | None]) -> dict[str, Source]:
    """Returns a `Source` for each reference that names the user's own code, rather than an installed package's."""
    found = {reference: find_source(reference) for reference in references if reference and split(reference)[0]}
    return {reference: source for reference, source in found.items() if source}


def find_source(reference: str) -> Source | None:
    where, _ = split(reference)
    if where.endswith(".py"):
        file = relocated(where)
        if not file.is_file():
            near = suggest(str(file), map(str, file.parent.glob("*.py")), otherwise="")
            raise InputError(f"there is no file {file} (looking from {Path.cwd()}). {near}".rstrip())
        roots = [file.resolve().parent, Path.cwd()]
        return _source(file.resolve(), _own_modules(imported_by(file, ""), roots))
    if _is_library(where):
        return None
    for root in (Path.cwd(), *(Path(entry).absolute() for entry in sys.path)):
        if module := _module_file(where, [root]):
            return None if is_library_file(module) else _source(module, _own_modules([where], [root]))
    return None


def _source(file: Path, imports: dict[str, Path] | None = None) -> Source:
    others = {name: _source(path) for name, path in sorted((imports or {}).items())}
    return Source(path=str(file), sha256=sha256(file.read_bytes()), imports=others)


def _own_modules(names: Iterable[str], roots: Sequence[Path]) -> dict[str, Path]:
    """Returns the files of the modules in `names` that are under `roots`, of their packages, and of their imports."""
    found: dict[str, Path] = {}
    pending = list(names)
    while pending:
        name = pending.pop()
        if name and name not in found and not _is_library(name):
            pending.append(name.rpartition(".")[0])
            if file := _module_file(name, roots):
                found[name] = file
                pending += imported_by(file, name if file.name == "__init__.py" else name.rpartition(".")[0])
    return found


def _is_library(name: str) -> bool:
    top = name.partition(".")[0]
    loaded = getattr(sys.modules.get(top), "__file__", None)
    return top in sys.stdlib_module_names or bool(loaded and is_library_file(Path(loaded)))


def _module_file(name: str, roots: Sequence[Path]) -> Path | None:
    relative = name.replace(".", "/").lstrip("/")
    files = (file for root in roots for file in (root / relative / "__init__.py", root / f"{relative}.py"))
    return next((file for file in files if file.is_file()), None)


def imported_by(file: Path, package: str) -> Iterator[str]:
    """Yields every name that the file imports and that may be a module, wherever in the file the import is."""
    try:
        nodes = ast.walk(ast.parse(file.read_bytes()))
    except (SyntaxError, ValueError):
        return  # importing it will say what is wrong
    for node in nodes:
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom():
                above = package.rsplit(".", node.level - 1)[0] if node.level else ""
                base = ".".join(filter(None, [above, node.module]))
                yield from (f"{base}.{alias.name}".lstrip(".") for alias in node.names)
            case ast.Constant(value=str(text)) if len(text) < 200 and (found := _ENTRY_POINT.fullmatch(text)):
                yield found[1]
