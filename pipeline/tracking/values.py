"""Fits keys and values to what MLflow accepts. The job's folder, which is logged too, has them unchanged."""

import json
import re
from collections.abc import Mapping
from typing import Any

from mlflow.entities import Metric, Param, RunTag

from pipeline.storage.store import sha256

_LONGEST_KEY, _LONGEST_VALUE = 240, 5000


def key(name: str) -> str:
    """MLflow takes keys for file paths, and refuses most punctuation. A hash keeps altered ones distinct."""
    fitted = re.sub(r"[^\w./ :-]|(?:^|(?<=/))[./]|/$", "_", name)[:_LONGEST_KEY]
    return name if fitted == name else f"{fitted}_{sha256(name.encode())[:6]}"


def text(value: Any) -> str:
    spelt = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return spelt[:_LONGEST_VALUE]


def params(values: Mapping[str, Any]) -> list[Param]:
    return [Param(key(name), text(value)) for name, value in values.items()]


def tags(values: Mapping[str, Any]) -> list[RunTag]:
    return [RunTag(key(name), text(value)) for name, value in values.items() if value is not None]


def metrics(values: Mapping[str, float | None], seconds: float, step: int = 0) -> list[Metric]:
    """MLflow stores a point once however often it is sent, provided that its time is the same."""
    return [Metric(key(name), each, round(seconds * 1000), step) for name, each in values.items() if each is not None]
