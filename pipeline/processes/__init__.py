"""Supervised child processes, forked from a server that has already imported the heavy libraries.

`multiprocessing` is no substitute: its children re-run a script that has no `__main__` guard, fail to start
inside a joblib worker, and outlive a parent that is killed.
"""

import pkgutil
from collections.abc import Callable
from typing import Any

from pipeline.processes.client import Child, ChildDied, ForkServer, NoAnswer, nearest_server, preload, ready_among
from pipeline.processes.fork import in_fork
from pipeline.processes.pool import Pool


def deferred(reference: str) -> Callable[..., Any]:
    """Returns a handler that imports `module:name` only when the child calls it, so the driver never loads torch."""
    return lambda *arguments, **options: pkgutil.resolve_name(reference)(*arguments, **options)
