"""Pickles that hold each secret as its reference. They load with the variable's value at that time.

A path in a Dask worker's scratch folder is held as the driver's path, and so loads anywhere.
"""

import io
import os
import pickle
from pathlib import PosixPath
from typing import IO, Any

import cloudpickle

from pipeline import secrets
from pipeline.storage import workspace
from pipeline.storage.renamed import ATTRIBUTES, current_name


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._has_secrets, self._root = secrets.are_in_use(), os.environ.get(workspace.ROOT)

    def persistent_id(self, value: Any) -> Any:
        if self._root and type(value) in (str, PosixPath) and (path := str(value)).startswith(f"{self._root}/"):
            return False, bytearray(os.fsencode(secrets.concealed(path.removeprefix(self._root)))), type(value)
        if not self._has_secrets or type(value) not in (str, bytes):
            return None
        safe = os.fsencode(secrets.concealed(os.fsdecode(value)))
        return None if safe == os.fsencode(value) else (type(value) is bytes, bytearray(safe))


class Unpickler(pickle.Unpickler):
    """An unpickler that fills in secrets, and also reads the earlier names of our classes and their attributes."""

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(*current_name(module, name))

    def load(self) -> Any:
        value = super().load()
        for each in (each for each in self.memo.copy().values() if type(each).__module__.startswith("pipeline.")):
            for old, new in ATTRIBUTES.get(type(each).__name__, {}).items():
                if old in vars(each):
                    vars(each)[new] = vars(each).pop(old)
        return value

    def persistent_load(self, key: Any) -> Any:
        is_bytes, safe, *path_type = key  # not text itself, which would be looked through again
        text = secrets.revealed(os.fsdecode(bytes(safe)))
        if path_type:
            return path_type[0](os.environ.get(workspace.ROOT, "") + text)
        return os.fsencode(text) if is_bytes else text


def dumps(value: Any) -> bytes:
    if not (secrets.are_in_use() or workspace.ROOT in os.environ):
        return cloudpickle.dumps(value)  # which spares a call for each object
    Pickler(stream := io.BytesIO()).dump(value)
    return stream.getvalue()


def loads(content: bytes) -> Any:
    return Unpickler(io.BytesIO(content)).load()
