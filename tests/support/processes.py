"""Helpers for tests that start processes."""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]


def start_script(folder, source):
    """Runs `source` as a script file in `folder`, with its output piped and the repository importable."""
    script = folder / "script.py"
    script.write_text(source)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.Popen([sys.executable, script], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def survivors(pids, patience=30):
    """Those of `pids` that are still running once they have had ample time to end."""
    deadline = time.monotonic() + patience
    while (left := [pid for pid in pids if is_running(pid)]) and time.monotonic() < deadline:
        time.sleep(0.02)
    return left
