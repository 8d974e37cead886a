"""Finds the agent folder that a path stands for."""

from pathlib import Path

from pipeline.agent.manifest import FILE
from pipeline.errors import InputError, suggest
from pipeline.records import Job, Selection, TaskSelection


def is_uri(source: object) -> bool:
    return isinstance(source, str) and source.startswith(("runs:", "models:", "mlflow:"))


def is_agent(path: Path) -> bool:
    """A damaged one counts, so that it is named rather than passed over. Other programs have manifests too."""
    if (path / "policy.safetensors").exists() or (
        path.parent.name == "checkpoints" and Job(path.parents[1]).config_file.exists()
    ):
        return path.is_dir()
    return (path / FILE).is_file() and b'"format": "agent"' in (path / FILE).read_bytes()[:100]


def agent_folder(path: Path, task: str | None = None) -> Path:
    """A sweep stands for its winner, and a job for the checkpoint that it picked."""
    if not path.exists():
        near = suggest(path.name, (other.name for other in path.parent.glob("*")), otherwise="")
        raise InputError(f"there is no {path}. {near}".rstrip())
    if selection := Selection.find(path):
        return path / _task(selection, task, path).best.agent
    if (path / "sweep.json").exists():
        raise InputError(f"{path} has no winner, since it has not finished. Resume it, or name a checkpoint.")
    if Job(path).config_file.exists():
        return _pick(Job(path))
    if is_agent(path):
        return path
    if path.suffix == ".zip":
        raise InputError(f"{path} is a zip. `python -m pipeline evaluate {path.name} env.id=...` imports it.")
    raise InputError(f"{path} is not a sweep, a job or an agent folder. Name one, such as outputs/NAME.")


def _task(selection: Selection, wanted: str | None, path: Path) -> TaskSelection:
    if not selection.tasks:
        raise InputError(f"{path} has no winner, since every job failed. Its selection.json has the causes.")
    found = [task for task in selection.tasks if wanted in (None, task.name, task.env)]
    if len(found) != 1:
        fault = "has several tasks" if found else f"has no task {wanted}"
        names = "; ".join(task.heading for task in selection.tasks)
        raise InputError(f"{path} {fault}. Give --task, or task= in Python, one of these names: {names}.")
    return found[0]


def _pick(job: Job) -> Path:
    result = job.result
    if result is None or result.best_step is None:
        fix = f"Name a checkpoint, such as {job.checkpoints[-1]}." if job.checkpoints else "It saved none."
        raise InputError(f"{job.folder} did not finish, so it picked no checkpoint. {fix}")
    return job.checkpoint(result.best_step)
