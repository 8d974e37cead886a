"""The content of a paper's tables."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from pipeline.records import ConfigScore, Effect, Gap, Interval
from pipeline.report.paper.formats import Numbers, Table
from pipeline.report.paper.results import Results
from pipeline.selection.statistics.estimates import probability_of_improvement
from pipeline.selection.statistics.sequential import alpha_per_look
from pipeline.selection.suite import across_tasks
from pipeline.selection.wording.numbers import number
from pipeline.selection.wording.suite import overall, scale
from pipeline.selection.wording.tables import EFFECTS_LEGEND, FINDINGS
from pipeline.spec import flattened

_LONG_SETTINGS: dict[str, Any] = {"scenarios": {"options"}, "test_scenarios": {"options"}}


def all_tables(results: Results, commands: Sequence[str]) -> Iterator[Table]:
    main = _scores(results), _iqm(results), _improvement(results), _effects(results)
    appendix = _hyperparameters(results), _seeds(results), _versions(results, commands), _notes(results)
    return (table for table in (*main, *appendix) if table.rows)


def _estimate(value: float, interval: Interval | None, is_scaled: bool = False) -> Numbers:
    value_text, *ends = (
        f"{round(each, 2) + 0:.2f}" if is_scaled else number(each) for each in (value, *(interval or ()))
    )
    return Numbers(f"{value_text} [{', '.join(ends)}]" if ends else value_text)


def _ends(interval: Interval | None, prefix: str = "") -> dict[str, float | None]:
    return dict(zip((f"{prefix}low", f"{prefix}high"), interval or (None, None), strict=True))


def _gap_data(gap: Gap | None) -> dict[str, Any]:
    values = {"difference": gap and gap.difference} | _ends(gap.interval if gap else None, "difference_")
    return values | {"p_value": gap and gap.p_value, "outcome": gap and gap.outcome}


def _gap_cells(gap: Gap | None, is_scaled: bool) -> list[str]:
    if gap is None:
        return ["", "", "baseline"]
    p_value = "" if gap.p_value is None else f"{gap.p_value:.2g}"
    return [_estimate(gap.difference, gap.interval, is_scaled), Numbers(p_value), FINDINGS[gap.outcome]]


def _score(config: ConfigScore) -> Numbers:
    return Numbers(_estimate(config.mean, config.interval) + " (breaks the limits)" * config.breaks_limits)


def _scores(results: Results) -> Table:
    tasks, labels, rows = results.selection.tasks, list(results.suite.methods), []
    for task in tasks:
        own = results.configs(task)
        name = task.name + (" (lower is better)" if task.eval.sign < 0 else "")
        rows.append([name, *(_score(own[each]) if each in own else "none" for each in labels)])
    data = [
        {"env": task.name, "method": label, "seeds": len(config.scores), "mean": config.mean}
        | _ends(config.interval)
        | _gap_data(config.against_baseline)
        for task, label, config in results.cells()
    ]
    seeds = [len(config.scores) for _, _, config in results.cells()]
    counts = " to ".join(map(str, sorted({min(seeds), max(seeds)})))
    kinds = {"best": "the checkpoint that did best on validation episodes", "last": "its last checkpoint"}
    scored = " or ".join(sorted({kinds[task.eval.checkpoint] for task in tasks}))
    levels = " or ".join(sorted({f"{100 * (1 - alpha_per_look(task.compare.max_seeds)):g}%" for task in tasks}))
    caption = (
        f"Mean test score over {counts} seeds, with {levels} confidence intervals. Each run is scored at {scored}."
    )
    caption += " Failed runs are left out." if any(config.failed_seeds for _, _, config in results.cells()) else ""
    return Table("scores", caption, ["Environment", *labels], rows, data, has_method_columns=True)


def about_the_scale(results: Results) -> str:
    tasks = results.suite.tasks
    others = ", ".join(task.name for task in results.selection.tasks if task not in tasks)
    return f"Scores are scaled so that {scale(tasks)}." + f" These could not be scaled: {others}." * bool(others)


def _iqm(results: Results) -> Table:
    aggregates, baseline = across_tasks(results.suite)[0], results.suite.baseline
    rows = [
        [a.label, _estimate(a.iqm, a.interval, True), *(_gap_cells(a.against_baseline, True) if baseline else ())]
        for a in aggregates
    ]
    data = [{"method": a.label, "iqm": a.iqm} | _ends(a.interval) | _gap_data(a.against_baseline) for a in aggregates]
    caption = f"Interquartile mean (IQM) of all runs, with 95% confidence intervals. {about_the_scale(results)}"
    caption += " The p-values have Holm's correction." if baseline else ""
    return Table(
        "iqm", caption, ["Method", "IQM", *([f"Minus {baseline}", "p", "Finding"] if baseline else [])], rows, data
    )


def _improvement(results: Results) -> Table:
    scores = results.suite.scores
    found = [(a, b, *probability_of_improvement(scores[a], scores[b])) for a, b in results.pairs]
    rows = [[a, b, _estimate(value, interval, True)] for a, b, value, interval in found]
    data = [{"x": a, "y": b, "probability": value} | _ends(interval) for a, b, value, interval in found]
    caption = "Probability that a run of X beats a run of Y on the same environment, with 95% confidence intervals."
    return Table("improvement", caption, ["X", "Y", "Probability"], rows, data)


def _effects(results: Results) -> Table:
    selection = results.selection
    found: list[tuple[str, Effect]] = [("all (scaled)", each) for each in selection.effects]
    found += [(task.name, each) for task in selection.tasks for each in task.effects]
    shown = found[: len(selection.effects) or None]
    rows = [[e.key, e.value, e.base, env, *_gap_cells(e.gap, bool(selection.effects))] for env, e in shown]
    data = [{"env": env, "key": e.key, "value": e.value, "base": e.base} | _gap_data(e.gap) for env, e in found]
    header = ["Key", "Value", "In place of", "Environment", "Effect", "p", "Finding"]
    return Table("effects", f"The effect of each key. {EFFECTS_LEGEND}", header, rows, data)


def _hyperparameters(results: Results) -> Table:
    """A setting has one row for all the methods and envs that share its value."""
    data = [
        {"method": label, "env": task.name, "key": key, "value": value if isinstance(value, str) else json.dumps(value)}
        for task, label, config in results.cells()
        for key, value in (config.settings | flattened({"eval": task.eval.plain(exclude=_LONG_SETTINGS)})).items()
    ]
    envs_by_method: dict[tuple[str, str], dict[str, list[str]]] = {}
    for row in data:
        envs_by_method.setdefault((row["key"], row["value"]), {}).setdefault(row["method"], []).append(row["env"])
    rows = []
    for (key, value), envs in sorted(envs_by_method.items()):
        for own in dict.fromkeys(map(tuple, envs.values())):
            methods = [label for label in envs if tuple(envs[label]) == own]
            rows.append([key, value, _or_all(methods, results.suite.methods), _or_all(own, results.selection.tasks)])
    header, widths = ["Setting", "Value", "Methods", "Environments"], (0.29, 0.22, 0.25, 0.24)
    return Table("hyperparameters", "Every setting of training and evaluation.", header, rows, data, widths)


def _or_all(names: Sequence[str], everything: Any) -> str:
    return "all" if len(names) == len(everything) else "; ".join(names)


def _seeds(results: Results) -> Table:
    rows, data = [], []
    for task, label, config in results.cells():
        runs = [*zip(config.seeds, config.scores, strict=True), *((seed, None) for seed in config.failed_seeds)]
        cells = (
            f"{'unknown' if seed is None else seed}: {'failed' if own is None else number(own)}" for seed, own in runs
        )
        rows.append([task.name, label, "; ".join(cells)])
        data += [{"env": task.name, "method": label, "seed": seed, "score": score} for seed, score in runs]
    header = ["Environment", "Method", "Seed: test score"]
    return Table("seeds", "The seed and the score of every run.", header, rows, data, (0.22, 0.28, 0.5))


def _versions(results: Results, commands: Sequence[str]) -> Table:
    found: dict[tuple[str, str], None] = {}
    for job in (job for task, _, config in results.cells() for job in results.jobs(task, config)):
        versions = (result.versions | {"git commit": result.git_commit}) if (result := job.result) else {}
        versions |= {f"hash of {name}": source.digest[:12] for name, source in job.spec.sources.items()}
        found |= dict.fromkeys((name, version) for name, version in versions.items() if version)
    rows = [*sorted(found), *(("command", command) for command in commands)]
    data = [{"name": name, "version": version} for name, version in rows]
    return Table(
        "versions", "The software, and the commands that repeat the runs.", ["Name", "Version"], rows, data, (0.3, 0.7)
    )


def _notes(results: Results) -> Table:
    selection = results.selection
    rows = [("all", text) for text in dict.fromkeys([overall(selection), *selection.notes]) if text]
    rows += [(task.name, text) for task in selection.tasks for text in (task.verdict, *task.notes)]
    data = [{"env": env, "note": text} for env, text in rows]
    return Table("notes", "The verdicts, and what limits them.", ["Environment", "Note"], rows, data, (0.22, 0.78))
