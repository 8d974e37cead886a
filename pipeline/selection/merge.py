"""Joins the selections of several sweeps. It plays nothing: a task's episodes are the same in all of them."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import TypeVar

from pipeline.records import Best, CandidateScore, Failure, Selection, TaskSelection
from pipeline.selection import verdict
from pipeline.selection.entries import Config
from pipeline.selection.labels import config_labels
from pipeline.selection.ranking import Run, across_tasks, rank_configs

Sourced = TypeVar("Sourced", Best, CandidateScore, Failure)


def merge(selections: Mapping[str, Selection]) -> Selection:
    """The keys are the sweeps' folders, and are put in front of their sources."""
    by_task: dict[str, list[TaskSelection]] = {}
    for home, selection in selections.items():
        for task in selection.tasks:
            moved = {"best": _under(home, task.best), "candidates": [_under(home, c) for c in task.candidates]}
            by_task.setdefault(task.model, []).append(task.replace(**moved))
    tasks = [_merge_task(own) for own in by_task.values()]
    aggregates, notes = across_tasks(tasks)
    if len({task.env for task in tasks}) < len(tasks):
        notes.append("Sweeps that differ in env.kwargs or eval.* are ranked apart. evaluate can join them.")
    failed = (_under(home, failure) for home, selection in selections.items() for failure in selection.failed)
    return Selection(tasks=tuple(tasks), failed=tuple(failed), across_tasks=aggregates, notes=tuple(notes))


def _under(home: str, item: Sourced) -> Sourced:
    source = item.source if ":/" in item.source else posixpath.normpath(posixpath.join(home, item.source))
    return item.replace(source=source)


def _merge_task(tasks: Sequence[TaskSelection]) -> TaskSelection:
    runs: dict[tuple[str, int | str], Run] = {}  # a seed that two sweeps share is one run
    for own in (config for task in tasks for config in task.configs):
        config = Config(own.key, own.settings)
        for seed in own.failed_seeds:
            runs.setdefault((own.key, "" if seed is None else seed), Run("", config, seed, None))
        for name, seed, score in zip(own.jobs, own.seeds, own.scores, strict=True):
            runs[own.key, name if seed is None else seed] = Run(name, config, seed, score)
    labels = config_labels(run.config for run in runs.values())
    configs = rank_configs(list(runs.values()), labels)
    leading = max(tasks, key=lambda task: (task.best.validation_mean, task.best.step))
    key = next((config.key for config in leading.configs if leading.best.job in config.jobs), "")
    best = leading.best.replace(label=labels.get(key, leading.best.label))
    candidates = {(c.job, c.step): c for task in (*tasks, leading) for c in task.candidates}
    ranked = sorted(candidates.values(), key=lambda c: (-c.episodes, -c.validation_mean, -c.step))
    notes = tuple(verdict.caveats(configs, best, leading.random_mean, leading.eval))
    words = {"verdict": verdict.verdict(configs), "notes": notes}
    return leading.replace(name=leading.model, best=best, configs=configs, candidates=tuple(ranked), **words)
