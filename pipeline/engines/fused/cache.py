"""Says where the compiled kernels are kept, without importing Numba."""

import platform
from functools import cache
from importlib import metadata
from pathlib import Path

from pipeline.storage import store


@cache
def folder() -> Path:
    """Returns the cache's folder. Any edit in this package changes it, since Numba misses edits to a callee's file."""
    sources = [(str(file), file.stat().st_mtime, file.stat().st_size) for file in Path(__file__).parent.rglob("*.py")]
    return store.cache_folder(f"fused-{store.fingerprint([sorted(sources), metadata.version('numba')])[:16]}")


def marker(module: str) -> Path:
    """Returns the file that marks a module of `compiled` as cached on this host. Another CPU needs other code."""
    return folder() / f"{module.rpartition('.')[2]}-{store.slug(platform.node())}.complete"
