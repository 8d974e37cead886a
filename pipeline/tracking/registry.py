"""A winner in MLflow's registry: its model version, and the alias `champion` of its model."""

import tempfile
import uuid
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import local_file_uri_to_path

from pipeline.agent.manifest import FILE, read_manifest
from pipeline.errors import InputError
from pipeline.records import TaskSelection
from pipeline.storage import store
from pipeline.tracking.appearance import as_text
from pipeline.tracking.model import save_model
from pipeline.tracking.stores.connection import Connection
from pipeline.tracking.stores.location import without_password

CHAMPION = "champion"
_AGENT, _UNRELIABLE, _MEAN, _EPISODES = "agent_sha256", "unreliable", "validation_mean", "validation_episodes"
_PROCEDURE = "pipeline.procedure"  # on a version: how its validation episodes were played, if not in the usual way
_UNRANKED = "pipeline.unranked"  # on a version, until it has been compared with the champion
_RANKED_ON = "pipeline.ranked_on"  # on a version: the name of the task on which it was last compared
_REGISTERED = "pipeline.registered"  # on a sweep's run: a hash for each winner that it has registered


class Champion(NamedTuple):
    """The version that holds the alias. It has a `validation_mean` if a selection registered it.

    `validation_episodes` is None unless that mean's episodes are known to have been played as the winner's were.
    """

    version: int
    validation_mean: float | None
    validation_episodes: int | None
    is_unreliable: bool
    is_overwritten: bool


def model_lock(name: str) -> FileLock:
    """Returns a lock that keeps other sweeps on this machine off that model."""
    return FileLock(store.cache_folder() / f"registry-{store.sha256(name.encode())[:16]}.lock")


class Registration:
    """One winner under one model's name. The caller holds the `model_lock` of that name."""

    def __init__(self, connection: Connection, name: str, task: TaskSelection, agent: Path) -> None:
        self._connection, self._client = connection, connection.client
        self._name, self._task, self._agent = name, task, agent
        self._identity = store.sha256(name.encode() + (agent / FILE).read_bytes())
        alike = self._client.search_model_versions(f"tags.{_AGENT} = '{self._identity}'")
        intact = (each for each in alike if each.name == name and not _is_overwritten(self._client, each))
        self._version: Any = min(intact, key=lambda each: int(each.version), default=None)
        self.is_new_to_the_sweep = True

    @property
    def version(self) -> int | None:
        return int(self._version.version) if self._version else None

    @property
    def is_ranked(self) -> bool:
        """Whether the winner has been compared with a champion on this task before."""
        tags, task = self._version.tags if self._version else {_UNRANKED: ""}, self._task.model
        return _UNRANKED not in tags and tags.get(_RANKED_ON, task) == task

    def register(self, run_id: str) -> None:
        """Adds the version, unless it is there already, or the sweep with that run added it and the user deleted it."""
        run, registry = self._client.get_run(run_id), self._connection.registry
        registry = "" if registry == self._client.tracking_uri else without_password(registry)
        mark, marks = store.fingerprint([self._identity, registry])[:12], run.data.tags.get(_REGISTERED, "").split()
        self.is_new_to_the_sweep = mark not in marks
        if self.is_new_to_the_sweep:
            self._version = self._version or self._add(run)
            self._client.set_tag(run_id, _REGISTERED, " ".join([*marks[-300:], mark]))

    def _add(self, run: Any) -> Any:
        """A version only points at its files, so they go where nothing else is ever logged."""
        client, name, task, agent = self._client, self._name, self._task, self._agent
        try:
            client.create_registered_model(name)
        except MlflowException:
            client.get_registered_model(name)
        place, best = f"models/{task.name}-{uuid.uuid4().hex[:8]}", task.best
        with tempfile.TemporaryDirectory() as scratch:
            save_model(agent, model := Path(scratch, "model"))
            client.log_artifacts(run.info.run_id, str(model), place)
        source = f"{run.info.artifact_uri}/{place}"
        if source.startswith("file:"):
            store.flush(Path(local_file_uri_to_path(source)))
        tags = {_AGENT: self._identity, _UNRANKED: "true", _MEAN: repr(best.validation_mean)}
        tags |= {_EPISODES: str(task.candidates[0].episodes), "test_mean": repr(best.test_mean), "config": best.label}
        job = read_manifest(agent)[0].job
        tags |= {"job": best.job, "step": str(best.step)} | ({"seed": str(job.seed)} if job else {})
        tags |= {_PROCEDURE: procedure} if (procedure := _procedure(task)) else {}
        tags |= {_UNRELIABLE: best.unreliable[:1000]} if best.unreliable else {}
        origin = f"{best.job} at step {best.step:,}, from the sweep {run.info.run_name}"
        return client.create_model_version(name, source, run.info.run_id, tags, description=as_text(origin))

    def champion(self) -> Champion | None:
        try:
            holder = self._client.get_registered_model(self._name).aliases.get(CHAMPION)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        if not holder:
            return None
        tags = (version := self._client.get_model_version(self._name, holder)).tags
        mean, is_alike = float(tags[_MEAN]) if _MEAN in tags else None, tags.get(_PROCEDURE) == _procedure(self._task)
        episodes = int(tags[_EPISODES]) if is_alike and _EPISODES in tags else None
        return Champion(int(holder), mean, episodes, _UNRELIABLE in tags, _is_overwritten(self._client, version))

    def rank(self, is_champion: bool) -> None:
        """Records that the winner has been compared. If the user moves the alias afterwards, that choice stays."""
        if is_champion:
            self._client.set_registered_model_alias(self._name, CHAMPION, self._version.version)
        self._client.set_model_version_tag(self._name, self._version.version, _RANKED_ON, self._task.model)
        if _UNRANKED in self._version.tags:
            self._client.delete_model_version_tag(self._name, self._version.version, _UNRANKED)


def _procedure(task: TaskSelection) -> str | None:
    return (task.basis and task.basis.procedure) or None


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
