"""Finds the tracking store and the registry. This module does not import MLflow."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from pipeline import secrets
from pipeline.errors import InputError
from pipeline.spec import SweepSpec

_SQLITE, _MASK = "sqlite:///", "***"
# Up to the last @, since a password may hold any character. A database's `user@` is no secret, unlike `TOKEN@`.
_USER_AND_PASSWORD = re.compile(r"(://(?:[^/:\s{]|\{[^}]*\})*:)(\S*)(?=@)")
_TOKEN = re.compile(r"(https?://)([^:\s]+)(?=@(?!\S*@))")
_IN_QUERY = re.compile(r"((?:[?&;]|%3B)[\w-]*(?:password|passwd|pwd|token|secret|key)(?:=|%3D))([^&\s]*)", re.I)


def tracking_uri(sweep: SweepSpec) -> str:
    uri, from_environment = sweep.tracking.uri, os.environ.get("MLFLOW_TRACKING_URI", "")
    if not uri or (_MASK in uri and uri == without_password(from_environment)):
        return _usable(from_environment, "MLFLOW_TRACKING_URI") if from_environment else default_uri(sweep)
    if _MASK in uri:
        raise InputError.of("tracking.uri", f"{uri} was stored without its password. Give tracking.uri again.")
    return _usable(secrets.revealed(uri), "tracking.uri")


def registry_uri(tracking: str) -> str:
    uri = os.environ.get("MLFLOW_REGISTRY_URI")
    return _usable(uri, "MLFLOW_REGISTRY_URI") if uri else tracking


def default_uri(sweep: SweepSpec) -> str:
    return sqlite_uri(sweep.root / "mlflow.db")


def uri_to_store(sweep: SweepSpec) -> str | None:
    """The default store is not named, so that it is found beside the sweep after a move."""
    if (uri := tracking_uri(sweep)) == default_uri(sweep):
        return None
    return without_password(sweep.tracking.uri if sweep.tracking.uri and secrets.names_in(sweep.tracking.uri) else uri)


def _usable(uri: str, key: str) -> str:
    if uri.startswith("file:") or not re.match(r"[\w+-]+://|databricks", uri):
        fix = "Write sqlite:///path/mlflow.db or http://host:port, or leave it out."
        raise InputError.of(key, f"{without_password(uri)} is neither a database nor a server. {fix}")
    if file := sqlite_file(uri):
        return uri if "?" in uri else sqlite_uri(file)
    return _USER_AND_PASSWORD.sub(_quoted, uri)


def _quoted(match: re.Match[str]) -> str:
    """Quotes a password, so that no library takes part of it for the host. `host:5000/a@b` has no password."""
    return match[0] if re.match(r"\d+/", match[2]) else match[1] + quote(match[2], safe="%")


def is_server(uri: str) -> bool:
    return uri.startswith(("http", "databricks"))


def sqlite_uri(file: Path) -> str:
    return _SQLITE + re.sub(r"[%?]", lambda match: quote(match[0]), str(file))


def sqlite_file(uri: str) -> Path | None:
    if not uri.startswith(_SQLITE):
        return None
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0])).expanduser().resolve()


def without_password(text: str) -> str:
    """Masks the credentials in every URI. A reference to a secret stays."""
    for pattern in (_IN_QUERY, _USER_AND_PASSWORD, _TOKEN):
        text = pattern.sub(lambda match: match[0] if secrets.REFERENCE.fullmatch(match[2]) else match[1] + _MASK, text)
    return text
