"""Serves MLflow's UI for a store, to this machine only."""

import os
import socket
import sqlite3
import sys
from contextlib import closing, suppress
from typing import NoReturn
from urllib.parse import quote, urlencode

from pipeline.errors import InputError
from pipeline.records import SweepRecord
from pipeline.tracking.settings import DEFAULTS, mlflow_settings
from pipeline.tracking.stores.location import is_server, registry_uri, sqlite_file
from pipeline.tracking.stores.relocation import follow_move

HOST = "127.0.0.1"
FIRST_PORT = 5000
_LATEST = """
    SELECT experiment_id, value FROM runs JOIN tags USING (run_uuid)
    WHERE key = 'pipeline.sweep' AND value = coalesce(:id, value) AND lifecycle_stage = 'active'
    ORDER BY start_time DESC
"""


def free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted is not None else range(FIRST_PORT, FIRST_PORT + 100):
        with suppress(OSError, OverflowError), socket.create_server((HOST, port)) as probe:
            return probe.getsockname()[1]
    raise InputError.of("--port", f"{wanted or FIRST_PORT} is in use or not allowed. Choose another.")


def first_page(uri: str, record: SweepRecord | None) -> str:
    """Returns the path of the page with that sweep's curves, or the latest's, if the store is a file."""
    if (file := sqlite_file(uri)) is None:
        return ""
    if not file.exists():
        raise InputError(f"there is no MLflow store at {file}. Run a sweep first, or set output_dir=DIR.")
    try:
        follow_move(file)
        with closing(sqlite3.connect(file)) as database:
            found = database.execute(_LATEST, {"id": record.id if record else None}).fetchone()
    except sqlite3.Error as error:
        raise InputError(f"{file} is not an MLflow store: {error}. Restore it from a copy.") from None
    if record and not found:
        raise InputError(f"{file} has no runs of this sweep. resume logs it there.")
    return _page(*found) if found else ""


def page_on_server(uri: str, record: SweepRecord | None) -> str:
    if not (record and record.tracking.experiment):
        return ""
    with mlflow_settings(), suppress(Exception):  # its front page will do
        from pipeline.tracking.stores.connection import open_client

        return _page(open_client(uri).get_experiment_by_name(record.tracking.experiment).experiment_id, record.id)
    return ""


def _page(experiment: str, sweep_id: str) -> str:
    """Sorting by a metric also brings the jobs' runs out from under their folded parent."""
    own = f"tags.`pipeline.sweep` = '{sweep_id}'"
    view = {"workflowType": "machine_learning", "compareRunsMode": "CHART", "orderByKey": "metrics.test_mean"}
    return f"/#/experiments/{experiment}/runs?{urlencode(view | {'searchFilter': own}, quote_via=quote)}"


def serve(uri: str, port: int) -> NoReturn:
    """This process becomes MLflow's, so that Ctrl-C and SIGTERM reach it directly."""
    registry = uri if is_server(registry_uri(uri)) else registry_uri(uri)
    # By default MLflow starts 16 processes, for work that a page of runs never needs.
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PYTHONWARNINGS": "ignore", **DEFAULTS, **os.environ}
    environment |= {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_REGISTRY_STORE_URI": registry}  # may hold a password
    options = ["--host", HOST, "--port", str(port), "--workers", "1"]
    arguments = ["-m", "mlflow", "server", *options, "--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, [sys.executable, *arguments], environment)
