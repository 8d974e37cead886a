"""Gives a class or a function a reference. One that cannot be imported, as from a notebook, gets a file of its own."""

import base64
import io
import os
import sys
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from pipeline import secrets
from pipeline.errors import InputError, describe
from pipeline.storage import store

MAX_BYTES = 10_000_000  # since each checkpoint has a copy
_SHORTEST_SECRET = 8  # a shorter one might be in any pickle by chance
_TRACKING_ID = 4  # its place among the arguments with which cloudpickle rebuilds a class
_FILE = '''\
"""{name}, as pipeline.run was given it. A pickle of code loads only under the Python that made it."""

import base64, pickle, sys
{imports}
if sys.version_info[:2] != {version}:
    raise ImportError("{name} was not defined in an importable file, so it needs Python {version[0]}.{version[1]}")

{name} = pickle.loads(base64.b64decode("""
{content}"""))
'''


def reference_to(target: Any) -> str:
    module, name = getattr(target, "__module__", None), getattr(target, "__qualname__", "")
    if module != "__main__" and getattr(sys.modules.get(module or ""), name, None) is target:
        return f"{module}:{name}"
    name = getattr(getattr(target, "func", target), "__name__", "")
    name, pickler = name if name.isidentifier() else "function", _Pickler(stream := io.BytesIO())
    try:
        pickler.dump(target)
    except Exception as error:
        fix = "Open files and connections inside it, not in a global variable, or move it to a file."
        raise InputError(f"{name} cannot be sent to the jobs: {describe(error)}. {fix}") from error
    if stream.tell() > MAX_BYTES:
        size = f"{stream.tell():,} bytes with the variables that it uses, over the limit of {MAX_BYTES:,}"
        raise InputError(f"{name} comes to {size}. Save the data as a file, and pass its path in env.kwargs.")
    for variable, value in os.environ.items():
        is_secret = secrets.is_secret_name(variable) or secrets.password_in(value)
        if is_secret and len(value) >= _SHORTEST_SECRET and os.fsencode(value) in stream.getvalue():
            fix = f"Read os.environ[{variable!r}] inside it, or pass ${{secret:{variable}}} in env.kwargs."
            raise InputError(f"{name} uses a variable that holds the secret {variable}, which would be stored. {fix}")
    text = _FILE.format(
        name=name,
        imports="".join(f"import {each}\n" for each in sorted(pickler.modules - {"__main__", "builtins"})),
        version=sys.version_info[:2],
        content=base64.encodebytes(stream.getvalue()).decode(),
    )
    file = store.cache_folder("defined") / store.sha256(text.encode())[:12] / f"{name}.py"
    store.write_text(file, text)
    return f"{file}:{name}"


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that gives one definition the same bytes in a new notebook kernel, so that the config stays the same.

    It notes the modules that are referred to, so that those of the user's own are kept with the job.
    """

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.modules: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if value is os.environ:
            return getattr, (os, "environ")
        if isinstance(value, CodeType):
            file = value.co_filename if Path(value.co_filename).exists() else "<cell>"
            return self.dispatch_table[CodeType](value.replace(co_filename=file))
        reduced = super().reducer_override(value)
        if reduced is NotImplemented and isinstance(value, ModuleType | type | FunctionType):
            name = value.__name__ if isinstance(value, ModuleType) else value.__module__
            self.modules |= {name} if name in sys.modules and not name.startswith("cloudpickle") else set()
        elif isinstance(value, type) and getattr(reduced[0], "__name__", "") == "_make_skeleton_class":
            rebuild, arguments, *rest = reduced
            return rebuild, (*arguments[:_TRACKING_ID], None, *arguments[_TRACKING_ID + 1 :]), *rest
        return reduced
