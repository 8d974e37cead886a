"""Where the compiled kernels are kept. Asking does not import Numba."""

import platform
from functools import cache
from importlib import metadata
from pathlib import Path

from pipeline.storage import store


@cache
def folder() -> Path:
    """Numba notices an edit to a kernel's own file, but not to one that it calls. So all count here."""
    sources = [(str(file), file.stat().st_mtime, file.stat().st_size) for file in Path(__file__).parent.rglob("*.py")]
    return store.cache_folder(f"fused-{store.fingerprint([sorted(sources), metadata.version('numba')])[:16]}")


def marker(module: str) -> Path:
    """It exists once that module of `compiled` has filled the cache on this host. Another CPU needs other code."""
    return folder() / f"{module.rpartition('.')[2]}-{store.slug(platform.node())}.complete"
