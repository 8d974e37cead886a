"""Says how the best agent does over a grid of conditions."""

from collections.abc import Iterator

from pipeline.records import BaselineScore, Best, Grid, GridCell, Selection, TaskSelection
from pipeline.selection.episode_plots import AGENT, player_name
from pipeline.selection.grid import cells_of, faults, label_of
from pipeline.selection.wording.limits import limit_text
from pipeline.selection.wording.numbers import counted, number, span
from pipeline.selection.wording.tables import Rows

_MOST_NAMED = 12


def figures(task: TaskSelection) -> Iterator[tuple[str, str]]:
    """Yields each player's score in a cell and then its limits' values, with their headings."""
    players: list[tuple[str, Best | BaselineScore]] = [
        (AGENT, task.best),
        *((player_name(each.name), each) for each in task.baselines),
    ]
    for name, own in players:
        yield name, number(own.test_mean)
        for limit in own.limits:
            yield f"{name}'s {limit.key}", number(limit.mean) + " (broken)" * (not limit.is_kept)


def table(selection: Selection) -> Rows:
    assert selection.grid
    headings, rows = list(dict.fromkeys(name for task in selection.tasks for name, _ in figures(task))), []
    for cell, task in cells_of(selection):
        found, interval = (dict(figures(task)), span(task.best.test_interval)) if task else ({}, "")
        score, *others = (found.get(each, "") for each in headings)
        rows.append([label_of(selection.grid.keys, cell.values), score, interval, *others, "; ".join(faults(task))])
    return ["condition", headings[0], "95% interval", *headings[1:], "the agent"], rows


def _named(grid: Grid, cells: list[GridCell]) -> str:
    """Names the cells. Where they are all that have one value of the first key, it names just that value."""
    spared = {cell.values[0] for cell in grid.cells if cell not in cells}
    keys = (grid.keys if cell.values[0] in spared else grid.keys[:1] for cell in cells)
    labels = list(dict.fromkeys(label_of(own, cell.values[: len(own)]) for own, cell in zip(keys, cells, strict=True)))
    return "; ".join(labels[:_MOST_NAMED]) + f", and {len(labels) - _MOST_NAMED} more" * (len(labels) > _MOST_NAMED)


def summary(selection: Selection) -> Iterator[str]:
    grid, first, by_fault = selection.grid, selection.tasks[0], dict[str, list[GridCell]]()
    assert grid
    for cell, task in cells_of(selection):
        for fault in faults(task):
            by_fault.setdefault(fault, []).append(cell)
    count, failing = len(grid.cells), sum(bool(faults(task)) for _, task in cells_of(selection))
    if failing:
        yield f"The agent fails in {failing} of the {counted(count, 'condition')}."
    elif first.eval.constraints or first.baselines:
        merits = ["keeps the limits"] * bool(first.eval.constraints)
        merits += ["is not significantly worse than any baseline" + " that keeps them" * bool(merits)] * bool(
            first.baselines
        )
        yield f"In all {count} conditions, the agent {', and '.join(merits)}."
    for fault, cells in by_fault.items():
        yield f"It {fault} {'everywhere' if len(cells) == count else f'with {_named(grid, cells)}'}."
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
    by_note: dict[str, list[GridCell]] = {}
    for cell, task in ((cell, task) for cell, task in cells_of(selection) if task):
        doubt = [f"Warning: the score is unreliable: {task.best.unreliable}"] if task.best.unreliable else []
        for note in (*doubt, *task.notes):
            by_note.setdefault(note, []).append(cell)
    for note in sorted(by_note, key=lambda note: not note.startswith("Warning:"))[:_MOST_NAMED]:
        yield note if len(by_note[note]) == len(grid.cells) else f"{note} That is with {_named(grid, by_note[note])}."
