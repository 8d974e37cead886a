"""Joins the selections of several sweeps. It plays nothing: a task's episodes are the same in all of them."""

import posixpath
from collections.abc import Mapping, Sequence
from typing import TypeVar

from pipeline.records import Best, CandidateScore, Failure, Selection, TaskSelection
from pipeline.selection import verdict
from pipeline.selection.curves import Learning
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
        notes.append("Sweeps that differ in env.kwargs, eval.* or data are ranked apart. evaluate can join them.")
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
        known = own.timesteps is not None and own.curve_mean is not None and own.final_mean is not None
        learning = Learning(own.timesteps, own.curve_mean, own.final_mean, None) if known else None  # type: ignore[arg-type]
        for name, seed, score in zip(own.jobs, own.seeds, own.scores, strict=True):
            runs[own.key, name if seed is None else seed] = Run(name, config, seed, score, learning, own.test_info)
    labels, sign = config_labels(run.config for run in runs.values()), tasks[0].eval.sign
    compare = max((task.compare for task in tasks), key=lambda each: each.max_seeds or 0)
    configs = rank_configs(list(runs.values()), labels, sign, compare, tasks[0].random_mean)
    leading = max(tasks, key=lambda task: (sign * task.best.validation_mean, task.best.step))
    key = next((config.key for config in leading.configs if leading.best.job in config.jobs), "")
    best = leading.best.replace(label=labels.get(key, leading.best.label))
    candidates = {(c.job, c.step): c for task in (*tasks, leading) for c in task.candidates}
    ranked = sorted(candidates.values(), key=lambda c: (-c.episodes, -sign * c.validation_mean, -c.step))
    joined = {"best": best, "configs": configs, "candidates": tuple(ranked), "compare": compare, "threshold": None}
    caveats = set(verdict.caveats(leading))
    warnings = (note for note in leading.notes if note.startswith("Warning:") and note not in caveats)
    return verdict.in_words(leading.replace(name=leading.model, **joined), *warnings)
