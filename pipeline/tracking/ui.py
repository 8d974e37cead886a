"""Serves MLflow's UI for a store, to this machine only."""

import os
import socket
import sys
from typing import NoReturn

from pipeline.errors import InputError
from pipeline.tracking.location import sqlite_file

HOST = "127.0.0.1"
FIRST_PORT = 5000


def free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted is not None else range(FIRST_PORT, FIRST_PORT + 100):
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((HOST, port))
            except (OSError, OverflowError):
                continue
            return probe.getsockname()[1]
    raise InputError(f"--port: {wanted or FIRST_PORT} is in use or not allowed. Choose another.")


def require_store(uri: str) -> None:
    if (file := sqlite_file(uri)) and not file.exists():
        raise InputError(f"there is no MLflow store at {file}. Run a sweep first, or set output_dir=DIR.")


def serve(uri: str, port: int) -> NoReturn:
    """This process becomes MLflow's, so that Ctrl-C and SIGTERM reach it directly."""
    # By default MLflow starts 16 processes, for work that a page of runs never needs.
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ}
    options = ["--backend-store-uri", uri, "--host", HOST, "--port", str(port), "--workers", "1"]
    arguments = ["-m", "mlflow", "server", *options, "--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, [sys.executable, *arguments], environment)
