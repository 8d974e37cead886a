"""Serves MLflow's UI for a store, to this machine only."""

import os
import socket
import sqlite3
import sys
from contextlib import closing
from typing import NoReturn

from pipeline.errors import InputError
from pipeline.tracking.location import is_server, registry_uri, sqlite_file
from pipeline.tracking.relocation import follow_move
from pipeline.tracking.settings import DEFAULTS

HOST = "127.0.0.1"
FIRST_PORT = 5000
# Sorting by a metric also brings the jobs' runs out from under their folded parent.
_CURVES = "workflowType=machine_learning&compareRunsMode=CHART&orderByKey=metrics.test_mean"


def free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted is not None else range(FIRST_PORT, FIRST_PORT + 100):
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((HOST, port))
            except (OSError, OverflowError):
                continue
            return probe.getsockname()[1]
    raise InputError.of("--port", f"{wanted or FIRST_PORT} is in use or not allowed. Choose another.")


def first_page(uri: str) -> str:
    """The path of the page that compares the curves of the latest experiment, where the store is a file."""
    if (file := sqlite_file(uri)) is None:
        return ""
    if not file.exists():
        raise InputError(f"there is no MLflow store at {file}. Run a sweep first, or set output_dir=DIR.")
    try:
        follow_move(file)
        with closing(sqlite3.connect(file)) as database:
            latest = database.execute("SELECT experiment_id FROM runs ORDER BY start_time DESC").fetchone()
    except sqlite3.Error as error:
        raise InputError(f"{file} is not an MLflow store: {error}. Restore it from a copy.") from None
    return f"/#/experiments/{latest[0]}/runs?{_CURVES}" if latest else ""


def serve(uri: str, port: int) -> NoReturn:
    """This process becomes MLflow's, so that Ctrl-C and SIGTERM reach it directly."""
    registry = uri if is_server(registry_uri(uri)) else registry_uri(uri)
    # By default MLflow starts 16 processes, for work that a page of runs never needs.
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PYTHONWARNINGS": "ignore", **DEFAULTS, **os.environ}
    environment |= {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_REGISTRY_STORE_URI": registry}  # may hold a password
    options = ["--host", HOST, "--port", str(port), "--workers", "1"]
    arguments = ["-m", "mlflow", "server", *options, "--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, [sys.executable, *arguments], environment)
