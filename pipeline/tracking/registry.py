"""Registers a task's winner as a model version, and moves the alias `champion` when it has earned it."""

import tempfile
import uuid
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path

from pipeline import store
from pipeline.agent.manifest import FILE, read_manifest
from pipeline.errors import InputError
from pipeline.records import TaskSelection
from pipeline.tracking.appearance import as_text
from pipeline.tracking.connection import Connection
from pipeline.tracking.location import without_password
from pipeline.tracking.model import save_model

CHAMPION = "champion"
_AGENT, _UNRELIABLE = "agent_sha256", "unreliable"
_UNRANKED = "pipeline.unranked"  # on a version, until it has been compared with the champion
_REGISTERED = "pipeline.registered"  # on a sweep's run: a hash for each winner that it has registered


def register(connection: Connection, run_id: str, task: TaskSelection, folder: Path) -> str:
    """`folder` is the sweep's. Returns a sentence on what became of the winner.

    An agent is registered and compared once. If the user then deletes it or moves the alias, that stays.
    """
    client, name, agent = connection.client, task.model, folder / task.best.agent
    identity = store.sha256(name.encode() + (agent / FILE).read_bytes())
    with FileLock(store.cache_folder() / f"registry-{store.sha256(name.encode())[:16]}.lock"):
        run = client.get_run(run_id)
        registry = "" if connection.registry == client.tracking_uri else without_password(connection.registry)
        mark, marks = store.fingerprint([identity, registry])[:12], run.data.tags.get(_REGISTERED, "").split()
        alike = client.search_model_versions(f"tags.{_AGENT} = '{identity}'")
        known = [each for each in alike if each.name == name and not _is_overwritten(client, each)]
        if not known and mark in marks:
            return f"the winner was registered as {name} before, and has since been deleted or renamed."
        version = min(known, key=lambda each: int(each.version)) if known else _add(client, run, task, agent, identity)
        if mark not in marks:
            client.set_tag(run_id, _REGISTERED, " ".join([*marks[-300:], mark]))
        holder = client.get_registered_model(name).aliases.get(CHAMPION)
        champion = holder and client.get_model_version(name, holder)
        is_better = not champion or _beats(version, champion, task.eval.sign) or _is_overwritten(client, champion)
        if _UNRANKED in version.tags:
            if is_better:
                client.set_registered_model_alias(name, CHAMPION, holder := version.version)
            client.delete_model_version_tag(name, version.version, _UNRANKED)
    if str(holder) == str(version.version):
        return f"the winner is models:/{name}@{CHAMPION} (version {holder})."
    standing = "The alias stays as it was set" if is_better else f"It did not beat the {CHAMPION}, version {holder}"
    return f"the winner is models:/{name}/{version.version}. {standing}."


def files_of(client: MlflowClient, version: Any) -> str:
    """The URI of a version's files. The source of a promoted copy only names its original."""
    if _is_overwritten(client, version):
        raise InputError(
            f"the files of models:/{version.name}/{version.version} were overwritten with a later version's by an "
            "earlier release. Load the checkpoint from its sweep's folder, or evaluate that to register it again."
        )
    return client.get_model_version_download_uri(version.name, version.version)


def _is_overwritten(client: MlflowClient, version: Any) -> bool:
    """Release 9f9f46e logged each winner of a sweep to the same place."""
    uri, own = client.get_model_version_download_uri(version.name, version.version), version.tags.get(_AGENT)
    others = client.search_model_versions(f"run_id = '{version.run_id}'") if version.run_id and own else ()
    last = max((each for each in others if each.source == uri), key=lambda v: v.creation_timestamp, default=version)
    return last.tags.get(_AGENT, own) != own


def _beats(newcomer: Any, holder: Any, sign: int) -> bool:
    """A model has one task, so the two means are over the same episodes. A user's own choice is left alone."""

    def standing(version: Any) -> tuple[bool, float]:
        return _UNRELIABLE not in version.tags, sign * float(version.tags["validation_mean"])

    return "validation_mean" in holder.tags and standing(newcomer) > standing(holder)


def _add(client: MlflowClient, run: Any, task: TaskSelection, agent: Path, identity: str) -> Any:
    """A version only points at its files, so they go where nothing else is ever logged."""
    try:
        client.create_registered_model(task.model)
    except MlflowException:
        client.get_registered_model(task.model)
    place, best = f"models/{task.name}-{uuid.uuid4().hex[:8]}", task.best
    with tempfile.TemporaryDirectory() as scratch:
        save_model(agent, model := Path(scratch, "model"))
        client.log_artifacts(run.info.run_id, str(model), place)
    source = f"{run.info.artifact_uri}/{place}"
    if source.startswith("file:"):
        store.flush(Path(local_file_uri_to_path(source)))
    tags = {_AGENT: identity, _UNRANKED: "true", "validation_mean": repr(best.validation_mean)}
    tags |= {"test_mean": repr(best.test_mean), "config": best.label}
    job = read_manifest(agent)[0].job
    tags |= {"job": best.job, "step": str(best.step)} | ({"seed": str(job.seed)} if job else {})
    tags |= {_UNRELIABLE: best.unreliable[:1000]} if best.unreliable else {}
    origin = f"{best.job} at step {best.step:,}, from the sweep {run.info.run_name}"
    return client.create_model_version(task.model, source, run.info.run_id, tags, description=as_text(origin))
