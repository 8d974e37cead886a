"""Joins the selections of several sweeps. It plays nothing: a task's episodes are the same in all of them."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import repeat
from typing import TypeVar

from pipeline import stats
from pipeline.errors import InputError
from pipeline.records import Best, CandidateScore, ConfigScore, Failure, Selection, TaskSelection
from pipeline.selection.curves import Learning
from pipeline.selection.effects import task_effects
from pipeline.selection.entries import Config
from pipeline.selection.ranking import Run, rank_configs
from pipeline.selection.select import summarised
from pipeline.selection.suite import Methods, methods_by_label
from pipeline.selection.wording import verdict
from pipeline.selection.wording.labels import config_labels
from pipeline.storage import store

Sourced = TypeVar("Sourced", Best, CandidateScore, Failure)
_APART = "Sweeps that differ in env.kwargs, eval.*, variables or data are ranked apart. evaluate can join them."
_BY_TEST = (
    "The sweeps' winners played different numbers of validation episodes, so the best agent is the one with the best "
    "test mean. That flatters it a little; evaluate would race them on validation episodes."
)


def merge(selections: Mapping[str, Selection]) -> Selection:
    """The keys are the sweeps' folders, and are put in front of their sources."""
    selections = _apart_by_conditions(selections)
    by_task: dict[str, list[TaskSelection]] = {}
    for home, selection in selections.items():
        for task in selection.tasks:
            moved = {"best": _under(home, task.best), "candidates": [_under(home, c) for c in task.candidates]}
            by_task.setdefault(task.model, []).append(task.replace(**moved))
    tasks = [_merge_task(own) for own in by_task.values()]
    methods, unmatched = _methods(list(selections.values()), tasks)
    notes = list((merged := summarised(tasks, methods)).notes)
    if len({task.env for task in tasks}) < len(tasks):
        notes.append(_APART)
    notes += [
        f"{note} ({home})" for home, own in selections.items() for note in own.notes if note.startswith("Warning:")
    ]
    failed = (_under(home, failure) for home, selection in selections.items() for failure in selection.failed)
    return merged.replace(failed=tuple(failed), notes=(*notes, *unmatched))


def _apart_by_conditions(selections: Mapping[str, Selection]) -> dict[str, Selection]:
    """A model's name leaves out the variables and the episodes' order. Tasks that differ in those get other names."""

    def conditions(task: TaskSelection) -> str:
        order = task.eval.is_sequential and task.eval.order
        return store.fingerprint([task.basis.variables if task.basis else {}, order])[:4]

    kinds = Counter(model for model, _ in {(t.model, conditions(t)) for own in selections.values() for t in own.tasks})

    def renamed(task: TaskSelection) -> TaskSelection:
        return task.replace(model=f"{task.model}-{conditions(task)}") if kinds[task.model] > 1 else task

    return {home: own.replace(tasks=tuple(map(renamed, own.tasks))) for home, own in selections.items()}


def _under(home: str, item: Sourced) -> Sourced:
    source = item.source if ":/" in item.source else posixpath.normpath(posixpath.join(home, item.source))
    return item.replace(source=source)


def _methods(selections: Sequence[Selection], tasks: Sequence[TaskSelection]) -> tuple[Methods, list[str]]:
    """Returns the methods under their labels in the merged tasks, and notes on those that are ambiguous.

    A sweep that has every task says itself which configs belong together. The other sweeps are joined by the labels
    that they gave, provided that a label stands for one config on each task, and for one version of the code.
    """
    found: list[Mapping[str, str]] = []
    parts: dict[str, set[tuple[str, str]]] = {}
    for selection in selections:
        for label, keys in methods_by_label(selection.tasks).items():
            if len(selection.tasks) == len(tasks):
                found.append(keys)
            else:
                parts.setdefault(label, set()).update(keys.items())
    configs = {(task.model, config.key): config for task in tasks for config in task.configs}

    def is_one_method(pairs: set[tuple[str, str]]) -> bool:
        versions = {version for pair in pairs for version in configs[pair].code.items()}
        return len(dict(pairs)) == len(pairs) and len(dict(versions)) == len(versions)

    ambiguous = [label for label, pairs in parts.items() if len(tasks) > 1 and not is_one_method(pairs)]
    joined = (dict(sorted(pairs)) for label, pairs in parts.items() if label not in ambiguous)
    found += [keys for keys in joined if not any(keys.items() <= whole.items() for whole in found)]
    methods: dict[str, Mapping[str, str]] = {}
    for keys in found:
        own = dict.fromkeys(configs[pair].label for pair in keys.items())
        name = max(own, key=len)
        methods[name if methods.get(name, keys) == keys else " / ".join(own)] = keys
    notes = [f"{label} has no overall score, since its settings or code differ by sweep." for label in ambiguous]
    return methods, notes


def _merge_task(tasks: Sequence[TaskSelection]) -> TaskSelection:
    runs, reference = _distinct_runs(tasks), _common_reference(tasks)
    labels, sign = config_labels(run.config for run in runs), tasks[0].eval.sign
    compare = max((task.compare for task in tasks), key=lambda each: each.max_seeds or 0)
    baselines = {config.key for task in tasks for config in task.configs if config.is_baseline}
    compare = compare.replace(against=labels[baselines.pop()] if len(baselines) == 1 else None)
    clusters = stats.numbered(list(zip(*filter(None, (task.episode_clusters for task in tasks)), strict=True)))
    configs = rank_configs(runs, labels, tasks[0].eval, compare, tasks[0].random_mean, clusters)
    leading, notes = _with_best_agent(tasks)
    config_key = next((config.key for config in leading.configs if leading.best.job in config.jobs), "")
    best = leading.best.replace(label=labels.get(config_key, leading.best.label))
    everyone = (each for task in (*tasks, leading) for each in task.candidates)
    candidates = {(each.job, each.step): each for each in sorted(everyone, key=lambda each: each.episodes)}
    candidates[best.job, best.step] = leading.candidates[0]
    ranked = sorted(
        candidates.values(), key=lambda c: (c.breaks_limits, -c.episodes, -sign * c.validation_mean, -c.step)
    )
    joined = {"best": best, "configs": configs, "candidates": tuple(ranked), "compare": compare, "threshold": None}
    caveats = set(verdict.caveats(leading))
    notes += [note for note in leading.notes if note.startswith("Warning:") and note not in caveats]
    merged = leading.replace(name=leading.model, episode_clusters=clusters, **joined)
    merged = merged.replace(eval=merged.eval.replace(reference=reference))
    return verdict.in_words(merged.replace(effects=task_effects(merged)), *notes)


def _common_reference(tasks: Sequence[TaskSelection]) -> dict[str, tuple[float, float]]:
    scales = sorted({scale for task in tasks if (scale := task.eval.reference_for(task.env))})
    if len(scales) > 1:
        fix = "Run each sweep's command again with its name= and the same values. Nothing is trained twice."
        raise InputError.of("eval.reference", f"the sweeps have {scales[0]} and {scales[1]} for {tasks[0].env}. {fix}")
    return {task.env: scale for task in tasks for scale in scales}


def _distinct_runs(tasks: Sequence[TaskSelection]) -> list[Run]:
    """A seed that two sweeps share is one run. It counts as the sweep that had more of its checkpoints scored it."""
    found = []
    for task in tasks:
        checkpoints = Counter(each.job for each in task.candidates)
        found += [(checkpoints[run.name], run) for config in task.configs for run in _runs(config)]
    found.sort(key=lambda pair: (pair[0], bool(pair[1].episodes)))
    return list({(run.config.key, run.name if run.seed is None else run.seed): run for _, run in found}.values())


def _runs(config: ConfigScore) -> Iterator[Run]:
    own = Config(config.key, config.settings, config.given_label, config.code)
    own = replace(own, given=("preset",)) if config.chose_preset else own
    yield from (Run("", own, seed, None) for seed in config.failed_seeds)
    known = config.timesteps is not None and config.curve_mean is not None and config.final_mean is not None
    learning = Learning(config.timesteps, config.curve_mean, config.final_mean, None) if known else None  # type: ignore[arg-type]
    columns = config.jobs, config.seeds, config.scores, config.episode_scores or repeat(())
    for name, seed, score, episodes in zip(*columns, strict=False):
        yield Run(name, own, seed, score, learning, config.test_info, episodes)


def _with_best_agent(tasks: Sequence[TaskSelection]) -> tuple[TaskSelection, list[str]]:
    """Returns the result whose winner is best by means over the same episodes, and any note on how that was found."""
    beaten = {(each.job, each.step) for task in tasks for each in task.candidates[1:]}
    left, sign = [task for task in tasks if (task.best.job, task.best.step) not in beaten] or tasks, tasks[0].eval.sign
    least = min(task.best.validation_excess for task in tasks)
    left = [task for task in left if task.best.validation_excess == least] or [
        min(tasks, key=lambda t: t.best.validation_excess)
    ]
    if len({task.candidates[0].episodes for task in left}) == 1:
        return max(left, key=lambda task: (sign * task.best.validation_mean, task.best.step)), []
    leading = max(left, key=lambda task: (sign * task.best.test_mean, task.candidates[0].episodes))
    return leading, [_BY_TEST] if len({(task.best.job, task.best.step) for task in left}) > 1 else []
