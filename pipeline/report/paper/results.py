"""What a paper's tables and figures are made from."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from pipeline.records import ConfigScore, Job, Selection, TaskSelection
from pipeline.report.sweeps import job_of
from pipeline.selection.suite import Suite, methods_of, suite_of

_MOST_FOR_ALL_PAIRS = 4


class Results(NamedTuple):
    selection: Selection
    suite: Suite
    home: Path

    @classmethod
    def of(cls, selection: Selection, home: Path) -> "Results":
        return cls(selection, suite_of(selection.tasks, methods_of(selection)), home)

    def configs(self, task: TaskSelection) -> dict[str, ConfigScore]:
        """Returns the task's configs under their methods' labels, in the methods' order."""
        by_key = {config.key: config for config in task.configs}
        return {label: by_key[keys[task.model]] for label, keys in self.suite.methods.items() if task.model in keys}

    def cells(self) -> Iterator[tuple[TaskSelection, str, ConfigScore]]:
        return ((task, *pair) for task in self.selection.tasks for pair in self.configs(task).items())

    def jobs(self, task: TaskSelection, config: ConfigScore) -> list[Job]:
        """Returns those of the config's jobs whose folders are at hand."""
        first = {each.job: each for each in task.candidates if each.job in config.jobs and ":/" not in each.source}
        return [job for each in first.values() if (job := job_of(each, self.home)).config_file.exists()]

    @property
    def pairs(self) -> list[tuple[str, str]]:
        """The pairs to compare: each method with the baseline, or else all pairs, or the leader with each of many."""
        labels, baseline = list(self.suite.scores), self.suite.baseline
        if baseline:
            return [(label, baseline) for label in labels if label != baseline]
        pairs = list(combinations(labels, 2))
        return pairs if len(labels) <= _MOST_FOR_ALL_PAIRS else pairs[: len(labels) - 1]
