"""A sweep as a program gets it, with its results as tidy DataFrames."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pipeline.evaluation.score_cache import Scores
from pipeline.records import Job, JobResult, Selection, SweepRecord
from pipeline.selection.entries import Config
from pipeline.selection.wording.labels import job_labels
from pipeline.sweep.overview import require_sweep

if TYPE_CHECKING:
    from pandas import DataFrame

_WHO = ["job", "config", "seed", "task"]
_OWN_SCORES = ["test_mean", "validation_mean", "best_step"]
_FACTS = ["status", "timesteps", "train_seconds", "exact", "error"]


@dataclass(frozen=True)
class Sweep:
    """What `pipeline.run` and `pipeline.load_sweep` return. `selection` is None until a sweep has first finished."""

    folder: Path
    jobs: tuple[Job, ...]
    selection: Any

    @classmethod
    def load(cls, folder: Path) -> "Sweep":
        require_sweep(folder)
        jobs = (Job(folder / "jobs" / name) for name in SweepRecord.read(folder).jobs)
        return cls(folder, tuple(job for job in jobs if job.config_file.exists()), Selection.find(folder))

    def __fspath__(self) -> str:
        return str(self.folder)

    @cached_property
    def labels(self) -> dict[Job, str]:
        """Returns the label of each job's config."""
        ranked = {config.key: config.label for task in self._tasks for config in task.configs}
        return job_labels({job: job.spec for job in self.jobs}, ranked if (self.folder / "trials").exists() else {})

    @cached_property
    def _configs(self) -> dict[Job, str]:
        """Returns each job's `config` in the frames. It names no env, and is the selection's label if there is one."""
        ranked = {config.key: config.label for task in self._tasks for config in task.configs}
        own = job_labels({job: job.spec for job in self.jobs}, {}, with_env=False)
        return {job: ranked.get(job.spec.config_key, label) for job, label in own.items()}

    @property
    def _tasks(self) -> Any:
        return self.selection.tasks if self.selection else ()

    def _who(self, job: Job) -> dict[str, Any]:
        """A job's curves and episodes are of the task that it was launched with."""
        own = job.spec.task
        task = next((each.model for each in self._tasks if each.has_episodes_of(own)), own.model_name)
        return {"job": job.name, "config": self._configs[job], "seed": job.spec.seed, "task": task}

    def results(self) -> "DataFrame":
        """A row for each job on each task: its test mean, how it ended, and each of its settings."""
        return _frame(list(self._results()), [*_WHO, *_OWN_SCORES, *_FACTS, "code", "is_current_code"])

    def _results(self) -> Iterator[dict[str, Any]]:
        """The selection's score counts. A job's own may be from other settings, or against other opponents."""
        jobs = {job.name: job for job in self.jobs}
        unranked = dict(jobs)
        for task in self._tasks:
            for config in task.configs:
                for name, seed, score in zip(config.jobs, config.seeds, config.scores, strict=True):
                    row = {"job": name, "config": config.label, "seed": seed, "task": task.model, "test_mean": score}
                    result = jobs[name].result if name in jobs else None
                    is_own = result and (result.test_mean, jobs[name].spec.task.model_name) == (score, task.model)
                    own = _OWN_SCORES if is_own else []
                    unranked.pop(name, None)
                    code = _code(Config.of(jobs[name].spec)) if name in jobs else {}
                    yield _fields(result, [*own, *_FACTS]) | row | code | config.settings
        for job in unranked.values():
            row = self._who(job) | {"status": "unfinished"}
            config = Config.of(job.spec)
            yield row | _fields(job.result, [*_OWN_SCORES, *_FACTS]) | _code(config) | config.settings

    def curves(self) -> "DataFrame":
        """A row for each value of each metric that a job logged, with its `step` and `time`."""
        import pandas as pd

        owners, steps, times, sizes, names, values = [], [], [], [], list[str](), list[float]()
        for number, job in enumerate(self.jobs):
            for line in job.metrics()[0]:
                owners.append(number)
                steps.append(line.pop("step"))
                times.append(line.pop("time"))
                sizes.append(len(line))
                names += line
                values += line.values()
        rows = _frame(list(map(self._who, self.jobs)), _WHO).take(np.repeat(np.array(owners, int), sizes))
        return rows.reset_index(drop=True).assign(
            step=np.repeat(np.array(steps, int), sizes),
            time=pd.to_datetime(np.array(times, float), unit="s", utc=True).repeat(sizes),
            metric=names,
            value=np.array(values, float),
        )

    def episodes(self) -> "DataFrame":
        """A row for each validation and test episode that a job played, with a column for each value of its info."""
        return _frame(list(self._episodes()), [*_WHO, "split", "step", "episode", "score", "capped"])

    def _episodes(self) -> Iterator[dict[str, Any]]:
        for job in self.jobs:
            scores, who = Scores.find_intact(job.folder), self._who(job)
            for split, by_step in scores.outcomes.items() if scores else ():
                for step, results in by_step.items():
                    for number, each in enumerate(results):
                        row = {"split": split, "step": int(step), "episode": number, "score": each.score}
                        yield who | row | {"capped": each.capped} | {f"info/{k}": v for k, v in each.info.items()}


def _code(config: Config) -> dict[str, Any]:
    versions = " ".join(f"{file}@{version}" for file, version in config.code.items())
    return {"code": versions or None, "is_current_code": not config.edited}


def _fields(result: JobResult | None, names: list[str]) -> dict[str, Any]:
    return result.plain(include=set(names)) if result else {}


def _frame(rows: list[dict[str, Any]], first: list[str]) -> "DataFrame":
    import pandas as pd  # it is slow to import, and the command line needs none

    return pd.DataFrame(rows, columns=list(dict.fromkeys([*first, *(key for row in rows for key in row)])))
