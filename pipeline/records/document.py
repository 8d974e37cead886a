"""The base of the stored JSON files."""

from pathlib import Path
from typing import ClassVar, TypeVar

from pydantic import ValidationError

from pipeline.errors import DamagedFile
from pipeline.fields import Spec
from pipeline.storage import formats, store

D = TypeVar("D", bound="Document")


class Document(Spec):
    """A JSON file with a format name and a version."""

    KIND: ClassVar[str]
    HAS_BACKUP: ClassVar = False  # for one that holds what no other file does

    @classmethod
    def file(cls, folder: Path) -> Path:
        return folder / f"{cls.KIND}.json"

    @classmethod
    def backup(cls, folder: Path) -> Path:
        return folder / f".{cls.KIND}.json"

    def write(self, folder: Path) -> None:
        text = formats.to_json(self.KIND, store.to_strict_json(self.plain()))
        store.write_text(self.file(folder), text)
        if self.HAS_BACKUP:
            store.write_text(self.backup(folder), text)

    @classmethod
    def read(cls: type[D], folder: Path) -> D:
        return cls.read_file(cls.file(folder))

    @classmethod
    def read_file(cls: type[D], path: Path) -> D:
        try:
            return cls.model_validate(store.from_strict_json(formats.read_json(path, cls.KIND)))
        except ValidationError as error:
            first = error.errors()[0]
            raise DamagedFile(f"{path} is damaged at {'.'.join(map(str, first['loc']))}.") from None

    @classmethod
    def find(cls: type[D], folder: Path) -> D | None:
        return cls.read(folder) if cls.file(folder).exists() else None

    @classmethod
    def find_intact(cls: type[D], folder: Path) -> D | None:
        """None if it is damaged, too."""
        try:
            return cls.read(folder)
        except DamagedFile:
            return None
