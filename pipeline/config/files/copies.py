"""Keeps the config files that a command has read in its sweep, and writes the command that reads those copies."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pipeline import secrets
from pipeline.config.hydra.launcher import LauncherConfig
from pipeline.storage import store

_FOLDER_FLAGS = ("--config-dir", "--config-path")
_NAMES_FILES = re.compile(r"\+*(experiment|preset)=(.*)", re.DOTALL)
_ITEM = re.compile(r"""'[^']*'|"[^"]*"|[^,()'"]+""")


def keep(files: Mapping[Path, bytes], words: Sequence[str], sweep: Path, launcher: LauncherConfig) -> dict[str, str]:
    """Copies the files, with their places relative to one another. Returns the copy of each path among `words`.

    If a secret is written out in any of them, none is copied.
    """
    text = b"\n".join(files.values()).decode(errors="replace")
    hidden = [value for name, value in launcher.variables.items() if value and name not in launcher.stored_variables]
    if secrets.password_in(text) or any(value in text for value in hidden):
        return {}
    places = {place for file in files for place in (file.resolve(), *file.resolve().parents)}
    named = {text: path for text in _paths_in(words) if (path := Path(text).expanduser().resolve()) in places}
    if not named:
        return {}
    root = Path(os.path.commonpath([*(file.resolve().parent for file in files), *(p.parent for p in named.values())]))
    version = store.fingerprint(sorted(map(store.sha256, files.values())))[:8]
    for file, content in files.items():
        with store.staged(sweep / "conf" / version / file.resolve().relative_to(root)) as draft:
            draft.write_bytes(content)
    return {text: f"conf/{version}/{path.relative_to(root)}" for text, path in named.items()}


def _paths_in(words: Sequence[str]) -> Iterator[str]:
    for before, word in zip(["", *words], words, strict=False):
        if before in _FOLDER_FLAGS:
            yield word
        elif found := _NAMES_FILES.fullmatch(word):
            items = (found[2], *(item.strip("'\" ") for item in _ITEM.findall(found[2])))
            yield from filter(os.path.isfile, items)


def with_copies(words: Sequence[str], copies: Mapping[str, str], sweep: Path) -> list[str]:
    """Returns the command's words, with each config file and folder replaced by the sweep's copy."""
    paths = {text: store.shown(sweep / copy) for text, copy in copies.items()}

    def item(found: re.Match[str]) -> str:
        path = paths.get(found[0].strip("'\" "))
        return found[0] if path is None else path if re.fullmatch(r"[\w./-]+", path) else f'"{path}"'

    def replaced(before: str, word: str) -> str:
        if not (found := _NAMES_FILES.fullmatch(word)):
            return paths.get(word, word) if before in _FOLDER_FLAGS else word
        return f"{found[1]}={paths.get(found[2]) or _ITEM.sub(item, found[2])}"

    return list(map(replaced, ["", *words], words))
