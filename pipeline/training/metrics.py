"""Appends to a job's `metrics.jsonl`: a line for each point, with its `step`, its `time` and its values."""

import json
import time
from collections.abc import Mapping
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import KVWriter

from pipeline import stats
from pipeline.evaluation.envs import numbers_in
from pipeline.records import Job


class MetricsFile:
    """A resumed job passes some steps a second time. Their points are there already, and MLflow may have them."""

    def __init__(self, job: Job) -> None:
        self._file = job.metrics_file
        self._reached = {_is_validation(line): line["step"] for line in job.metrics()[0]}

    @property
    def last_validated(self) -> int:
        """Returns the last step that had been validated when the job started."""
        return self._reached.get(True, -1)

    def append(self, step: int, values: Mapping[str, Any]) -> None:
        if step > self._reached.get(_is_validation(values), -1):
            line = {"step": step, "time": round(time.time(), 3), **numbers_in(values, list(values))}
            with self._file.open("a", encoding="utf-8") as file:
                file.write(json.dumps(line, allow_nan=False) + "\n")


def _is_validation(values: Mapping[str, Any]) -> bool:
    return "validation/mean" in values


class DumpedValues(KVWriter):
    """Collects what a callback writes with `logger.dump`, by step. Dumps within `interval` steps are averaged.

    It is saved with the model's logger, so a resume loses none.
    """

    def __init__(self, model: BaseAlgorithm, interval: int) -> None:
        self._model, self.interval = model, interval
        self._pending: dict[int, tuple[int, dict[str, list[float]]]] = {}  # by interval: its last step, and the values

    @classmethod
    def of(cls, model: BaseAlgorithm, interval: int) -> "DumpedValues":
        formats = model.logger.output_formats
        if not (found := next((each for each in formats if isinstance(each, cls)), None)):
            formats.append(found := cls(model, interval))
        found.interval = interval
        return found

    def write(self, key_values: dict[str, Any], key_excluded: Any, step: int = 0) -> None:
        now = self._model.num_timesteps
        _, values = self._pending.get(now // self.interval, (now, {}))
        for key, value in numbers_in(key_values, list(key_values)).items():
            values.setdefault(key, []).append(value)
        self._pending[now // self.interval] = now, values

    def take(self) -> dict[int, dict[str, float]]:
        """Returns the pending values by step, and forgets them."""
        pending, self._pending = self._pending.values(), {}
        return {step: {key: stats.mean(own) for key, own in values.items()} for step, values in pending if values}

    def close(self) -> None:
        """There is no file."""


def training_metrics(model: BaseAlgorithm) -> dict[str, Any]:
    """Returns what the algorithm has logged since the last call, and means over the latest training episodes."""
    values = dict(model.logger.name_to_value)
    for pending in (model.logger.name_to_value, model.logger.name_to_count, model.logger.name_to_excluded):
        pending.clear()
    episodes = [numbers_in(episode, list(episode)) for episode in model.ep_info_buffer or ()]
    for key in dict.fromkeys(key for episode in episodes for key in episode if key != "t"):
        name = {"r": "ep_rew_mean", "l": "ep_len_mean"}.get(key, key)
        values[f"rollout/{name}"] = stats.mean([episode[key] for episode in episodes if key in episode])
    if model.ep_success_buffer:
        values["rollout/success_rate"] = stats.mean(model.ep_success_buffer)
    return values
