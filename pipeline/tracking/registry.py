"""Registers a task's winner as a pyfunc model, and moves the alias `champion` when it has earned it."""

import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from pipeline import store
from pipeline.agent.manifest import FILE
from pipeline.provenance import environment
from pipeline.records import TaskSelection

CHAMPION = "champion"
AGENT_FOLDER = "agent"  # MLflow puts it under data/


def register(client: MlflowClient, run_id: str, task: TaskSelection, folder: Path) -> str:
    """`folder` is the sweep's. Returns a sentence on what became of the winner."""
    name = task.model
    with FileLock(store.cache_folder() / f"registry-{store.sha256(name.encode())[:16]}.lock"):
        model = _model(client, name)
        version = _version(client, run_id, task, folder / task.best.agent)
        holder = model.aliases.get(CHAMPION)
        if holder is None or _beats(version, client.get_model_version(name, holder)):
            client.set_registered_model_alias(name, CHAMPION, holder := version.version)
    if str(holder) == str(version.version):
        return f"the winner is models:/{name}@{CHAMPION} (version {holder})."
    return f"the winner is models:/{name}/{version.version}. It did not beat the {CHAMPION}, version {holder}."


def _model(client: MlflowClient, name: str) -> Any:
    try:
        return client.create_registered_model(name)
    except MlflowException:
        return client.get_registered_model(name)


def _beats(newcomer: Any, holder: Any) -> bool:
    """A model has one task, so the two means are over the same episodes. A user's own choice is left alone."""
    return float(newcomer.tags["validation_mean"]) > float(holder.tags.get("validation_mean", "inf"))


def _version(client: MlflowClient, run_id: str, task: TaskSelection, agent: Path) -> Any:
    """An agent that wins again keeps the version that it has."""
    identity = store.sha256(task.model.encode() + (agent / FILE).read_bytes())
    for known in client.search_model_versions(f"tags.agent_sha256 = '{identity}'"):
        return known
    place = f"models/{task.name}"
    with tempfile.TemporaryDirectory() as scratch:
        store.copy_folder(agent, data := Path(scratch, AGENT_FOLDER))
        mlflow.pyfunc.save_model(
            str(model := Path(scratch, "model")),
            loader_module="pipeline.agent.pyfunc",
            data_path=str(data),
            pip_requirements=_requirements(),  # inferring them takes 13 s, and misses torch
        )
        client.log_artifacts(run_id, str(model), place)
    best = task.best
    tags = {"agent_sha256": identity, "validation_mean": repr(best.validation_mean)}
    tags |= {"test_mean": repr(best.test_mean), "config": best.label}
    source = f"{client.get_run(run_id).info.artifact_uri}/{place}"
    return client.create_model_version(task.model, source, run_id, tags)


def _requirements() -> list[str]:
    versions = environment()["versions"] | {"mlflow": metadata.version("mlflow")}
    return [f"{name}=={version.partition('+')[0]}" for name, version in versions.items() if name != "python"]
