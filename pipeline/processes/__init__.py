"""Supervised child processes, forked from a server that has already imported the heavy libraries.

`multiprocessing` is no substitute: its children re-run a script that has no `__main__` guard, fail to start
inside a joblib worker, and outlive a parent that is killed.
"""

from pipeline.processes.client import Child, ChildDied, ForkServer, preload
from pipeline.processes.pool import Pool

__all__ = ["Child", "ChildDied", "ForkServer", "Pool", "preload"]
