"""Opens the tracking store and its experiment before a launch, so that a fault there is found in time."""

import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from pipeline import secrets
from pipeline.errors import InputError, Warn, first_line
from pipeline.records import SweepRecord
from pipeline.spec import SweepSpec
from pipeline.storage import locks, store
from pipeline.tracking.stores import sqlite
from pipeline.tracking.stores.location import (
    default_uri,
    is_server,
    registry_uri,
    sqlite_file,
    tracking_uri,
    without_password,
)
from pipeline.tracking.stores.relocation import artifact_root

_PING_SECONDS = 6
# Tags by which runs are found again. Filters hold only generated ids, since MLflow's cannot escape quotes.
SWEEP, JOB, FOLDER, HOST = "pipeline.sweep", "pipeline.job", "pipeline.folder", "pipeline.host"
TRIAL = "pipeline.trial"


@dataclass(frozen=True)
class Connection:
    client: MlflowClient
    experiment_id: str
    experiment_name: str  # as it was asked for; the user may have renamed it since
    registry: str

    def runs_of(self, sweep_id: str) -> Iterator[Any]:
        """Yields the sweep's runs, including those that the user has deleted."""
        return search_runs(self.client, [self.experiment_id], f"tags.`{SWEEP}` = '{sweep_id}'", ViewType.ALL)

    def sweep_id(self, record: SweepRecord, folder: Path) -> str | None:
        """Returns the sweep id of the folder's runs, or None if the folder is a copy and the original still exists."""
        if not record.id:  # it was lost with the record
            runs = search_runs(self.client, [self.experiment_id], view=ViewType.ALL)
            return next((run.data.tags.get(SWEEP) for run in runs if run.data.tags.get(FOLDER) == str(folder)), None)
        run = next(self.runs_of(record.id), None)
        home = Path(run.data.tags.get(FOLDER, folder)) if run else folder
        if home == folder or (other := SweepRecord.find_intact(home)) is None or other.id != record.id:
            return record.id
        has_own_store = other.tracking.uri is None and home.parent != folder.parent  # which was copied with it
        return record.id if has_own_store else None


def search_runs(
    client: MlflowClient, experiments: Sequence[str], condition: str = "", view: int = ViewType.ACTIVE_ONLY
) -> Iterator[Any]:
    """Yields the runs that meet the condition, the latest first."""
    return from_every_page(client.search_runs, list(experiments), condition, view)


def from_every_page(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    token = None
    while True:
        page = search(*arguments, page_token=token)
        yield from page
        if not (token := page.token):
            return


def open_client(uri: str) -> MlflowClient:
    for each in dict.fromkeys([uri, registry := registry_uri(uri)]):
        if file := sqlite_file(each):
            sqlite.prepare(each, file)
    return MlflowClient(uri, registry)


@contextmanager
def connect(sweep: SweepSpec, warn: Warn, earlier: SweepRecord | None = None) -> Iterator[Connection]:
    """Opens the store and the experiment. `earlier` is the sweep's record, if the sweep is being continued."""
    uri = tracking_uri(sweep)
    try:
        if uri == default_uri(sweep) and sqlite.set_aside_if_damaged(file := sweep.root / "mlflow.db"):
            warn(f"{store.shown(file)} was damaged, and a new store has its place. Resume a sweep to log it there.")
        client = open_client(uri)
        if uri.startswith("http"):
            _ping(client)
        name = sweep.tracking.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        name = name or _name_from_id(client, uri == default_uri(sweep), warn) or "pipeline"
        experiment = _experiment(client, name, sweep, earlier)
        _close_abandoned_runs(client, experiment.experiment_id, is_local=sqlite_file(uri) is not None)
    except InputError:
        raise
    except Exception as error:
        fault = f"MLflow at {without_password(uri)} cannot be used: {cause(error)}"
        raise InputError.of("tracking.uri", f"{fault} Start or repair it, or choose another store.") from None
    try:
        yield Connection(client, experiment.experiment_id, name, registry_uri(uri))
    finally:
        for file in filter(None, map(sqlite_file, {uri, registry_uri(uri)})):
            sqlite.checkpoint(file)


def cause(error: BaseException) -> str:
    """Returns the innermost error's first line. MLflow, requests and urllib3 each wrap it in a paragraph."""
    while (inner := error.__cause__ or error.__context__) and str(inner):
        error = inner
    return secrets.masked(without_password(first_line(error)))[:300].rstrip(".") + "."


def _ping(client: MlflowClient) -> None:
    """A server that says nothing would hold a call for most of a minute."""
    outcome: Future[Any] = Future()

    def call() -> None:
        try:
            outcome.set_result(client.search_experiments(max_results=1))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    if not wait([outcome], _PING_SECONDS).done:
        raise TimeoutError(f"it gave no answer in {_PING_SECONDS} seconds")
    outcome.result()


def _experiment(client: MlflowClient, name: str, sweep: SweepSpec, earlier: SweepRecord | None) -> Any:
    renamed = earlier and earlier.id and earlier.tracking.experiment == name and _home_of(client, earlier.id, name)
    experiment = renamed or client.get_experiment_by_name(name)
    if experiment is None:
        file = sqlite_file(uri := tracking_uri(sweep)) or sweep.root / "mlflow.db"
        artifacts = None if is_server(uri) else artifact_root(file).as_uri()  # a server has its own place for them
        try:
            # Without this tag the UI opens on its views for language models, not on the runs.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return client.get_experiment(client.create_experiment(name, artifacts, tags))
        except MlflowException:  # another sweep may have just made it
            if (experiment := client.get_experiment_by_name(name)) is None:
                raise
    if experiment.lifecycle_stage != "active":
        fix = f"Choose another, or run `mlflow experiments restore -x {experiment.experiment_id}`."
        raise InputError.of("tracking.experiment", f"{name} was deleted in MLflow, but still holds its name. {fix}")
    return experiment


def _name_from_id(client: MlflowClient, is_default_store: bool, warn: Warn) -> str | None:
    """A caller's `mlflow.set_experiment` sets the variable too, perhaps for another store than the default one."""
    if not (wanted := os.environ.get("MLFLOW_EXPERIMENT_ID")):
        return None
    try:
        return client.get_experiment(wanted).name
    except MlflowException as error:
        problem = f"MLFLOW_EXPERIMENT_ID: the store cannot give the experiment {wanted}: {cause(error)}"
    if not is_default_store:
        raise InputError(f"{problem} Correct it, unset it, or set tracking.experiment.")
    warn(f"{problem} The runs go to the experiment pipeline. For another store, set MLFLOW_TRACKING_URI.")
    return None


def _home_of(client: MlflowClient, sweep_id: str, name: str) -> Any:
    """Returns the experiment that has a sweep's runs. It may have been renamed since it was called `name`."""

    def candidates() -> Iterator[Any]:
        yield from filter(None, [client.get_experiment_by_name(name)])
        yield from client.search_experiments()

    condition = f"tags.`{SWEEP}` = '{sweep_id}'"
    return next((e for e in candidates() if client.search_runs([e.experiment_id], condition, ViewType.ALL, 1)), None)


def _close_abandoned_runs(client: MlflowClient, experiment_id: str, is_local: bool) -> None:
    """A driver that was killed could not close its runs. Its folder's lock is free, though."""
    for run in list(search_runs(client, [experiment_id], "attributes.status = 'RUNNING'")):
        tags = run.data.tags
        if tags.get(HOST) == socket.gethostname() and FOLDER in tags:
            folder = Path(tags[FOLDER])
            if not locks.is_claimed(folder) if folder.is_dir() else is_local:
                current = client.get_run(run.info.run_id)  # it may have ended since the search
                if current.info.status == "RUNNING":
                    client.set_terminated(run.info.run_id, "KILLED")
