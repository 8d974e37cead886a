"""Optional dependencies, and how to get them."""

import importlib.util

from pipeline.errors import InputError

# Top-level modules, and the extra that brings each.
_EXTRAS = {
    "Box2D": "box2d",
    "mujoco": "mujoco",
    "ale_py": "atari",
    "cv2": "atari",
    "minigrid": "minigrid",
    **dict.fromkeys(["pettingzoo", "mpe2"], "multiagent"),
    "distributed": "dask",
    "minari": "minari",
    "optuna": "search",
    "submitit": "slurm",
    "tensorboard": "tensorboard",
    "imageio_ffmpeg": "video",
    **dict.fromkeys(["onnx", "onnxruntime", "onnxscript"], "onnx"),
}


def install_hint(module: str | None) -> str | None:
    if (extra := _EXTRAS.get((module or "").partition(".")[0])) is None:
        return None
    return f'Install the {extra} extra: `scripts/setup --all`, or `pip install ".[{extra}]"` in the project\'s folder.'


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def require(module: str, purpose: str) -> None:
    if not is_installed(module):
        raise InputError(f"{purpose} needs {module}. {install_hint(module)}")
