"""Opens the tracking store and its experiment before a launch, so that a fault there is found in time."""

import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from pipeline import store
from pipeline.errors import InputError
from pipeline.records import SweepRecord
from pipeline.spec import SweepSpec
from pipeline.tracking.location import experiment_name, sqlite_file, tracking_uri, without_password
from pipeline.tracking.relocation import artifact_root
from pipeline.tracking.sqlite import open_client

_KNOCK_SECONDS = 6
# Tags by which runs are found again. Filters hold only generated ids, since MLflow's cannot escape quotes.
SWEEP, JOB, FOLDER, HOST = "pipeline.sweep", "pipeline.job", "pipeline.folder", "pipeline.host"
TRIAL = "pipeline.trial"


@dataclass(frozen=True)
class Connection:
    client: MlflowClient
    experiment_id: str

    def runs(self, condition: str = "") -> Iterator[Any]:
        token = None
        while True:
            page = self.client.search_runs([self.experiment_id], condition, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def is_copy(self, sweep_id: str, folder: Path) -> bool:
        """Whether this store's runs of that id belong to another folder, which is still there and still uses it."""
        run = next(self.runs(f"tags.`{SWEEP}` = '{sweep_id}'"), None)
        home = Path(run.data.tags.get(FOLDER, folder)) if run else folder
        if home == folder or (record := SweepRecord.find(home)) is None or record.id != sweep_id:
            return False
        return record.tracking.uri is not None or home.parent == folder.parent  # or the store was copied with it


def connect(sweep: SweepSpec) -> Connection:
    uri = tracking_uri(sweep)
    name = experiment_name(sweep)
    file = sqlite_file(uri)
    try:
        client = open_client(uri, file) if file else MlflowClient(uri, uri)
        if uri.startswith("http"):
            _knock(client)
        is_server = uri.startswith(("http", "databricks"))  # which has its own place for artifacts
        artifacts = None if is_server else artifact_root(file or sweep.root / "mlflow.db").as_uri()
        connection = Connection(client, _experiment_id(client, name, artifacts))
        _close_abandoned_runs(connection, is_local=file is not None)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"tracking.uri: MLflow at {without_password(uri)} cannot be used: {cause(error)} "
            "Start or repair it, or set tracking.uri to another store."
        ) from None
    return connection


def cause(error: BaseException) -> str:
    """The innermost error's first line. MLflow, requests and urllib3 each wrap it in a paragraph."""
    while (inner := error.__cause__ or error.__context__) and str(inner):
        error = inner
    return without_password(str(error).strip().partition("\n")[0][:300]).rstrip(".") + "."


def _knock(client: MlflowClient) -> None:
    """A server that says nothing would hold a call for most of a minute."""
    outcome: Future[Any] = Future()

    def call() -> None:
        try:
            outcome.set_result(client.search_experiments(max_results=1))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    if not wait([outcome], _KNOCK_SECONDS).done:
        raise TimeoutError(f"it gave no answer in {_KNOCK_SECONDS} seconds")
    outcome.result()


def _experiment_id(client: MlflowClient, name: str, artifacts: str | None) -> str:
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        try:
            # Without this tag the UI opens on its views for language models, not on the runs.
            tags = {"mlflow.experimentKind": "custom_model_development"}
            return client.create_experiment(name, artifacts, tags)
        except MlflowException:  # another sweep may have just made it
            if (experiment := client.get_experiment_by_name(name)) is None:
                raise
    if experiment.lifecycle_stage != "active":
        raise InputError(
            f"tracking.experiment: {name} was deleted in MLflow, but still holds its name. Choose another, "
            f"or run `mlflow experiments restore -x {experiment.experiment_id}`."
        )
    return experiment.experiment_id


def _close_abandoned_runs(connection: Connection, is_local: bool) -> None:
    """A driver that was killed could not close its runs. It has let go of its folder, though."""
    for run in list(connection.runs("attributes.status = 'RUNNING'")):
        tags = run.data.tags
        if tags.get(HOST) == socket.gethostname() and FOLDER in tags:
            folder = Path(tags[FOLDER])
            if not store.is_claimed(folder) if folder.is_dir() else is_local:
                current = connection.client.get_run(run.info.run_id)  # it may have ended since the search
                if current.info.status == "RUNNING":
                    connection.client.set_terminated(run.info.run_id, "KILLED")
