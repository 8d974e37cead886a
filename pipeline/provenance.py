"""The library versions and the commit that a result came from."""

import platform
import subprocess
from contextlib import suppress
from functools import cache
from importlib import metadata
from typing import Any

_PACKAGES = ("rl-pipeline", "stable-baselines3", "sb3-contrib", "torch", "gymnasium", "numpy", "numba")


@cache
def environment() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {"versions": versions, "git_commit": _git_commit()}


def _git_commit() -> str | None:
    """The commit checked out in the current directory, which is where the user's own code is."""
    try:
        command = ["git", "rev-parse", "HEAD"]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
