"""Sets MLflow's variables while the pipeline uses it. MLflow reads some on import, so it is not imported here."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",  # or a call to a server that is down takes four minutes
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}

_lock, _users, _undo = threading.Lock(), 0, ExitStack()


@contextmanager
def mlflow_settings() -> Iterator[None]:
    """A value that the user has set is left alone. The rest are taken back when the last such block ends."""
    global _users
    with _lock:
        if not _users:
            _apply()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


def _apply() -> None:
    if "MLFLOW_LOGGING_LEVEL" not in os.environ:
        logger = logging.getLogger("mlflow")
        _undo.callback(logger.setLevel, logger.level if "mlflow" in sys.modules else logging.INFO)  # MLflow's default
        logger.setLevel(logging.CRITICAL)
    for name in DEFAULTS.keys() - os.environ.keys():
        os.environ[name] = DEFAULTS[name]
        _undo.callback(os.environ.pop, name, None)
