"""What is noted during an episode: the values of `eval.metric`, and enough to tell whether it repeats another."""

import hashlib
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline import stats
from pipeline.errors import MetricError, suggest
from pipeline.spec import EvalSpec

_REDUCTIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "last": lambda values: values[-1],
    "sum": sum,
    "mean": stats.mean,
    "min": min,
    "max": max,
}


class EpisodeLog:
    def __init__(self, settings: EvalSpec, first_observation: Any) -> None:
        self._settings, self._key = settings, settings.info_metric
        self._digest = hashlib.blake2b(pickle.dumps(first_observation), digest_size=6)
        self._checksum = 0.0
        self.values: list[float] = []

    def add(self, score_so_far: float, info: Mapping[str, Any]) -> None:
        self._checksum += score_so_far  # so that the order of the rewards counts
        if self._key is None or (value := info.get(self._key)) is None:
            return
        try:
            self.values.append(value if type(value) is float else float(np.asarray(value).item()))
        except (TypeError, ValueError):
            raise MetricError(f"eval.metric: info[{self._key!r}] is {value!r:.80}. It must be one number.") from None

    def metric(self, last_info: Mapping[str, Any]) -> float:
        """Over the steps that had the key."""
        if not self.values:
            fix = suggest(str(self._key), [*map(str, last_info), "return", "length"])
            raise MetricError(f"eval.metric: no step of an episode had {self._key!r} in its info. {fix}")
        if not np.isfinite(self.values[-1:] if self._settings.reduce == "last" else self.values).all():
            raise MetricError(f"eval.metric: info[{self._key!r}] was NaN or infinite. It must be a finite number.")
        return _REDUCTIONS[self._settings.reduce](self.values)

    def identity(self, last_observation: Any, length: int, score: float) -> str:
        self._digest.update(pickle.dumps((last_observation, length, score, self._checksum)))
        return self._digest.hexdigest()
