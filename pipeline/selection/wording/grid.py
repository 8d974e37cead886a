"""Says how the best agent does over a grid of conditions."""

from collections.abc import Iterator

from pipeline.records import Selection, TaskSelection
from pipeline.selection.grid import cells_of, faults, label_of
from pipeline.selection.wording.limits import limit_text
from pipeline.selection.wording.numbers import counted, number, span
from pipeline.selection.wording.tables import Rows

_MOST_NAMED = 12


def figures(task: TaskSelection) -> dict[str, str]:
    """Returns a cell's scores and its limits' values, by their headings."""
    found = {"agent": number(task.best.test_mean), "95% interval": span(task.best.test_interval)}
    players = [("", task.best.limits, None), *((each.name, each.limits, each) for each in task.baselines)]
    for name, limits, baseline in players:
        found |= {f"baseline {name}": number(baseline.test_mean)} if baseline else {}
        whose = f"{name}'s " if name else ""
        found |= {f"{whose}{own.key} ": number(own.mean) + " (broken)" * (not own.is_kept) for own in limits}
    return found


def table(selection: Selection) -> Rows:
    assert selection.grid
    headings = list(figures(selection.tasks[0]))
    rows = [
        [*cell.values, *((figures(task) if task else {}).get(each, "") for each in headings), "; ".join(faults(task))]
        for cell, task in cells_of(selection)
    ]
    return [*selection.grid.keys, *map(str.strip, headings), "where it fails"], rows


def summary(selection: Selection) -> Iterator[str]:
    grid, first, by_fault = selection.grid, selection.tasks[0], dict[str, list[str]]()
    assert grid
    for cell, task in cells_of(selection):
        for fault in faults(task):
            by_fault.setdefault(fault, []).append(label_of(grid.keys, cell.values))
    count, failing = len(grid.cells), sum(bool(faults(task)) for _, task in cells_of(selection))
    if failing:
        yield f"The agent fails in {failing} of the {counted(count, 'condition')}."
    elif first.eval.constraints or first.baselines:
        merits = ["keeps the limits"] * bool(first.eval.constraints)
        merits += ["is not significantly worse than any baseline" + " that keeps them" * bool(merits)] * bool(
            first.baselines
        )
        yield f"In all {count} conditions, the agent {', and '.join(merits)}."
    for fault, labels in by_fault.items():
        more = f", and with {len(labels) - _MOST_NAMED} more" * (len(labels) > _MOST_NAMED)
        yield f"It {fault} with {'; '.join(labels[:_MOST_NAMED])}{more}."
    scored = [(task.eval.sign * task.best.test_mean, cell, task) for cell, task in cells_of(selection) if task]
    _, cell, task = min(scored, key=lambda each: each[0])
    yield f"Its worst score is {number(task.best.test_mean)}, with {label_of(grid.keys, cell.values)}."


def legend(selection: Selection) -> Iterator[str]:
    grid, first = selection.grid, selection.tasks[0]
    assert grid
    if grid.chosen_under is None:
        yield "Warning: no agent could be scored in the first condition, so each condition has chosen its own."
    else:
        where = f"with {grid.chosen_under}" if grid.chosen_under else "under the conditions that it was stored with"
        yield f"The agent is {first.best.source}. It was chosen once, on validation episodes {where}."
    yield f"Each figure is a mean over {counted(first.eval.test_episodes, 'test episode')}."
    for key, own in first.eval.constraints.items():
        yield f"The limit on the {own.reduce} of {key} is {limit_text(own)}."
    for cell, task in ((cell, task) for cell, task in cells_of(selection) if task and task.best.unreliable):
        yield f"Warning: with {label_of(grid.keys, cell.values)} the score is unreliable: {task.best.unreliable}"
