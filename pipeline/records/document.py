"""The base of the stored JSON files."""

from pathlib import Path
from typing import ClassVar, TypeVar

from pydantic import ValidationError

from pipeline import store
from pipeline.errors import PipelineError
from pipeline.fields import Spec

D = TypeVar("D", bound="Document")


class Document(Spec):
    """A JSON file with a format name and a version."""

    KIND: ClassVar[str]

    def write(self, folder: Path) -> None:
        store.write_document(folder / f"{self.KIND}.json", self.KIND, store.to_strict_json(self.plain()))

    @classmethod
    def read(cls: type[D], folder: Path) -> D:
        path = folder / f"{cls.KIND}.json"
        try:
            return cls.model_validate(store.from_strict_json(store.read_document(path, cls.KIND)))
        except ValidationError as error:
            first = error.errors()[0]
            raise PipelineError(f"{path} is damaged at {'.'.join(map(str, first['loc']))}.") from None

    @classmethod
    def find(cls: type[D], folder: Path) -> D | None:
        return cls.read(folder) if (folder / f"{cls.KIND}.json").exists() else None
