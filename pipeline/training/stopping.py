"""Ends training before its budget, by `train.stop_at` or `train.patience`."""

from collections.abc import Sequence
from typing import Literal

from pipeline.spec import JobSpec


def stopped_by(spec: JobSpec, standings: Sequence[tuple[float, float]]) -> Literal["stop_at", "patience"] | None:
    """`standings` has one for each checkpoint so far, as `Job.standings` does."""
    settings = spec.train
    if standings and settings.stop_at is not None and standings[-1] >= (0, spec.eval.sign * settings.stop_at):
        return "stop_at"
    if standings and settings.patience and len(standings) - 1 - standings.index(max(standings)) >= settings.patience:
        return "patience"
    return None
