"""On a Dask worker, the driver's files lie beneath a scratch folder, each at the path that it has on the driver."""

import glob
import os
import re
from pathlib import Path
from typing import Any

from pipeline.secrets import map_text

# The environment variables with that folder and with the driver's home, in the processes that work there
ROOT, HOME = "PIPELINE_WORKSPACE", "PIPELINE_DRIVERS_HOME"


def beneath(root: Path, path: Path) -> Path:
    return path if not path.is_absolute() or path.is_relative_to(root) else root.joinpath(*path.parts[1:])


def relocated(path: Path | str) -> Path:
    """Returns where this process has a path of the driver's, with `~` expanded."""
    if ROOT not in os.environ:
        return Path(os.path.expanduser(path))  # noqa: PTH111 (never raises)
    return beneath(Path(os.environ[ROOT]), Path(re.sub(r"^~(?=/|$)", lambda _: os.environ[HOME], str(path))))


def with_relocated_paths(settings: Any) -> Any:
    """Returns plain data in which each absolute path or glob that was sent to the worker names the worker's copy."""

    def change(text: str) -> str:
        copy = str(relocated(text)) + "/" * text.endswith("/") if re.match(r"~?/[^/\0][^\0]*$", text) else ""
        return copy if os.path.lexists(copy) or any(glob.iglob(copy, recursive=True)) else text  # noqa: PTH207

    return map_text(settings, change) if ROOT in os.environ else settings
