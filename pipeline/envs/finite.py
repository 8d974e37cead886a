"""Finds a NaN or an inf among the values that an env gives."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from pipeline.envs.spaces import Part

_FEW = 64  # Python adds up this many numbers sooner than NumPy can test them


def not_finite(values: Any) -> str | None:
    """Returns the first value that is not finite, as "NaN", "inf" or "-inf", or None. It searches dicts and tuples."""
    if not isinstance(values, np.ndarray):
        if isinstance(values, float | np.floating):
            return None if math.isfinite(values) else "NaN" if math.isnan(values) else str(values)
        if isinstance(values, Mapping):
            values = list(values.values())
        return next(filter(None, map(not_finite, values)), None) if isinstance(values, list | tuple) else None
    if values.dtype.kind != "f":
        return None
    if math.isfinite(sum(values.ravel().tolist())) if values.size <= _FEW else np.isfinite(values).all():
        return None
    return not_finite(values.ravel().tolist())


def is_short_and_finite(values: Any) -> bool:
    """A quick test for the usual observation, which is a short vector of floats."""
    is_short = type(values) is np.ndarray and values.ndim == 1 and len(values) <= _FEW and values.dtype.kind == "f"
    return is_short and math.isfinite(sum(values.tolist()))


def observation_fault(observation: Any, parts: Iterable[Part]) -> str | None:
    """Returns a phrase such as "NaN in its observation['speed']", or None. Only the given `parts` are read."""
    for part in parts:
        values = observation
        try:
            for step in part.path:
                values = values[step]
            value = not_finite(np.asarray(values))
        except (LookupError, TypeError, ValueError):  # a policy reports that it does not fit, and a rule may not mind
            continue
        if value:
            return f"{value} in its {part.name}"
    return None
