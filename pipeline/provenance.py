"""The library versions and the commit that a result came from."""

import os
import platform
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

COMMIT = "PIPELINE_GIT_COMMIT"  # an environment variable: on a Dask worker, it has the driver's commit
_PACKAGES = ("rl-pipeline", "stable-baselines3", "sb3-contrib", "torch", "gymnasium", "numpy", "numba")
_SIMULATORS = {"mujoco": "mujoco", "Box2D": "box2d", "ale_py": "ale-py", "minigrid": "minigrid", "mpe2": "mpe2"}


def environment() -> dict[str, Any]:
    """Returns the library versions and the git commit. A simulator is listed only if this process has imported it."""
    simulators = (package for module, package in _SIMULATORS.items() if module in sys.modules)
    found = {package: version_of(package) for package in (*_PACKAGES, *simulators)}
    versions = {"python": platform.python_version()} | {name: version for name, version in found.items() if version}
    return {"versions": versions, "git_commit": os.environ.get(COMMIT) or _git_commit(Path.cwd())}


@cache
def version_of(package: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


@cache
def _git_commit(folder: Path) -> str | None:
    """Returns the commit that is checked out in `folder`, where the user's own code is, or None."""
    try:
        output = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=folder, stderr=subprocess.PIPE, timeout=10)
        return output.decode().strip()
    except (OSError, subprocess.SubprocessError):
        return None
