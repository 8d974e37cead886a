"""Supervised child processes, forked from a server that has already imported the heavy libraries.

`multiprocessing` is no substitute: its children re-run a script that has no `__main__` guard, fail to start
inside a joblib worker, and outlive a parent that is killed.
"""

from pipeline.processes.client import Child, ChildDied, ForkServer, nearest_server, preload, ready_among
from pipeline.processes.pool import Pool
from pipeline.processes.server import Origin

__all__ = ["Child", "ChildDied", "ForkServer", "Origin", "Pool", "nearest_server", "preload", "ready_among"]
