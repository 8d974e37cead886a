"""Where the tracking store is. This module does not import MLflow."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from pipeline.errors import InputError
from pipeline.spec import SweepSpec

_SQLITE = "sqlite:///"


def tracking_uri(sweep: SweepSpec) -> str:
    uri = sweep.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI")
    if not uri:
        return sqlite_uri(sweep.root / "mlflow.db")
    if ":***@" in uri:
        raise InputError(f"tracking.uri: {uri} was stored without its password. Give tracking.uri again.")
    if uri.startswith("file:") or not re.match(r"[\w+-]+://|databricks", uri):
        key = "tracking.uri" if sweep.tracking.uri else "MLFLOW_TRACKING_URI"
        raise InputError(
            f"{key}: {uri} is neither a database nor a server. "
            "Write sqlite:///path/mlflow.db or http://host:port, or leave it out."
        )
    return uri if (file := sqlite_file(uri)) is None or "?" in uri else sqlite_uri(file)


def experiment_name(sweep: SweepSpec) -> str:
    return sweep.tracking.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "pipeline"


def sqlite_uri(file: Path) -> str:
    return _SQLITE + re.sub(r"[%?]", lambda match: quote(match[0]), str(file))


def sqlite_file(uri: str) -> Path | None:
    if not uri.startswith(_SQLITE):
        return None
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0])).expanduser().resolve()


def without_password(text: str) -> str:
    return re.sub(r"(://[^/:@\s]*):[^/\s]*@", r"\1:***@", text)
