"""Lays out a grid of conditions with two keys as a heat map. The page draws it as a table."""

from typing import Any

from pipeline.evaluation.limits import overshoot
from pipeline.records import Selection, TaskSelection
from pipeline.selection.grid import absent_baselines, cells_of, faults
from pipeline.selection.wording.grid import figures

_BETTER, _WORSE, _BROKEN, _DEEPEST = "31 134 200", "230 159 0", "214 0 42", 0.45


def heat_map(selection: Selection) -> dict[str, Any] | None:
    """A cell's colour is how far it is past the limits, or else the lead over the best baseline, or else its score."""
    if not (selection.grid and selection.tasks and len(selection.grid.keys) == 2):
        return None
    tasks, has_baselines = (
        {cell.values: task for cell, task in cells_of(selection)},
        bool(selection.tasks[0].eval.baselines),
    )
    excesses = {values: excess for values, task in tasks.items() if task and (excess := _overshoot(task))}
    leads = {
        values: _lead(task)
        for values, task in tasks.items()
        if task and values not in excesses and not absent_baselines(task)
    }
    zero = 0 if has_baselines else min(leads.values(), default=0)
    largest = max((abs(lead - zero) for lead in leads.values()), default=0) or 1

    def cell(values: tuple[str, ...]) -> dict[str, Any]:
        share, task = (leads.get(values, zero) - zero) / largest, tasks.get(values)
        colour = _BETTER if share > 0 else _WORSE
        if values in excesses:
            colour, share = _BROKEN, 0.25 + 0.75 * excesses[values] / max(excesses.values())
        shown = list(figures(task)) if task else []
        return {"colour": f"rgb({colour} / {_DEEPEST * abs(share):.2f})", "figures": shown, "faults": faults(task)}

    keys, axes = list(selection.grid.keys), [list(dict.fromkeys(values[at] for values in tasks)) for at in (0, 1)]
    way = -1 if len(axes[1]) > len(axes[0]) else 1  # the key with more values goes down the page
    down, across = axes[::way]
    rows = [(row, [cell((row, column)[::way]) for column in across]) for row in down]
    return {"keys": keys[::way], "columns": across, "rows": rows, "has_baselines": has_baselines}


def _overshoot(task: TaskSelection) -> float:
    return sum(overshoot(each.mean, task.eval.constraints[each.key]) for each in task.best.limits)


def _lead(task: TaskSelection) -> float:
    sign = task.eval.sign
    return sign * task.best.test_mean - max((sign * each.test_mean for each in task.baselines), default=0)
