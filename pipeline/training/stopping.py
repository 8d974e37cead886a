"""Ends training before its budget, by `train.stop_at` or `train.patience`."""

from collections.abc import Sequence
from typing import Literal

from pipeline.spec import JobSpec


def stopped_by(spec: JobSpec, validation: Sequence[float]) -> Literal["stop_at", "patience"] | None:
    """`validation` has each checkpoint's mean so far."""
    scores, settings = [spec.eval.sign * mean for mean in validation], spec.train
    if scores and settings.stop_at is not None and scores[-1] >= spec.eval.sign * settings.stop_at:
        return "stop_at"
    if scores and settings.patience and len(scores) - 1 - scores.index(max(scores)) >= settings.patience:
        return "patience"
    return None
