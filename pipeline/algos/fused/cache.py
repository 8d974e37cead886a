"""Where the compiled kernels are kept. Asking does not import Numba."""

from functools import cache
from importlib import metadata
from pathlib import Path

from pipeline import store


@cache
def folder() -> Path:
    """Numba notices an edit to a kernel's own file, but not to one that it calls. So all count here."""
    sources = [(str(file), file.stat().st_mtime, file.stat().st_size) for file in Path(__file__).parent.glob("*.py")]
    return store.cache_folder(f"fused-{store.fingerprint([sorted(sources), metadata.version('numba')])[:16]}")


def marker() -> Path:
    return folder() / "complete"
