"""Lays out a grid of conditions with two keys as a heat map. The page draws it as a table."""

from typing import Any

from pipeline.records import Selection, TaskSelection
from pipeline.selection.grid import cells_of, faults
from pipeline.selection.wording.grid import figures

_BETTER, _WORSE, _DEEPEST = "31 134 200", "213 94 0", 0.5


def heat_map(selection: Selection) -> dict[str, Any] | None:
    """A cell's colour is the agent's lead over the best baseline or, with no baselines, its score."""
    if not (selection.grid and selection.tasks and len(selection.grid.keys) == 2):
        return None
    tasks, has_baselines = {cell.values: task for cell, task in cells_of(selection)}, bool(selection.tasks[0].baselines)
    leads = {values: _lead(task) for values, task in tasks.items() if task}
    zero = 0 if has_baselines else min(leads.values())
    largest = max(abs(lead - zero) for lead in leads.values()) or 1

    def cell(values: tuple[str, ...]) -> dict[str, Any]:
        share, task = (leads.get(values, zero) - zero) / largest, tasks.get(values)
        colour = f"rgb({_BETTER if share > 0 else _WORSE} / {_DEEPEST * abs(share):.2f})"
        shown = {name.removeprefix("baseline "): own for name, own in figures(task).items()} if task else {}
        return {
            "colour": colour,
            "figures": {n: own for n, own in shown.items() if "%" not in n},
            "faults": faults(task),
        }

    keys, axes = list(selection.grid.keys), [list(dict.fromkeys(values[at] for values in tasks)) for at in (0, 1)]
    way = -1 if len(axes[1]) > len(axes[0]) else 1  # the key with more values goes down the page
    down, across = axes[::way]
    rows = [(row, [cell((row, column)[::way]) for column in across]) for row in down]
    return {"keys": keys[::way], "columns": across, "rows": rows, "has_baselines": has_baselines}


def _lead(task: TaskSelection) -> float:
    sign = task.eval.sign
    return sign * task.best.test_mean - max((sign * each.test_mean for each in task.baselines), default=0)
