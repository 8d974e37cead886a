"""Chooses the agents once for a grid of conditions, and finds the cells in which the best one fails."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from pipeline.evaluation.score_cache import Evaluate
from pipeline.records import Grid, GridCell, Selection, TaskSelection
from pipeline.selection.choice import choose
from pipeline.selection.entries import RunEntry
from pipeline.selection.select import by_task, score_cache
from pipeline.selection.suite import LEFT_OUT
from pipeline.selection.wording.labels import method_labels


class GridPlan(NamedTuple):
    """`cells` has each cell's values of `keys`, by its task's key. `nominal` has the runs as they were stored."""

    keys: tuple[str, ...]
    cells: dict[str, tuple[str, ...]]
    nominal: Sequence[RunEntry]


def chosen_once(plan: GridPlan, entries: Sequence[RunEntry], evaluate: Evaluate) -> tuple[list[RunEntry], Grid]:
    """Leaves each run one checkpoint, and marks the winner. The first cell serves if their own conditions cannot."""
    first, names = next(iter(plan.cells)), {own[0].task.key: name for name, own in by_task(entries).items()}
    cells = tuple(GridCell(values=values, task=names[key]) for key, values in plan.cells.items())
    places = {"": plan.nominal, label_of(plan.keys, plan.cells[first]): [e for e in entries if e.task.key == first]}
    for place, own in places.items():
        labels = method_labels([[entry.config for entry in own]]) if own else {}
        if own and (choice := choose(own, labels, score_cache(own, evaluate), None)):
            kept = {choice.winner} | {
                pick for entry, pick in zip(own, choice.picks, strict=True) if choice.winner not in entry.candidates
            }
            narrowed = (replace(e, candidates=tuple(c for c in e.candidates if c in kept)) for e in entries)
            marked = [replace(entry, is_chosen=choice.winner in entry.candidates) for entry in narrowed]
            return marked, Grid(keys=plan.keys, cells=cells, chosen_under=place)
    return list(entries), Grid(keys=plan.keys, cells=cells, chosen_under=None)


def as_grid(selection: Selection, grid: Grid, notes: Sequence[str]) -> Selection:
    """Puts the tasks in the order of the cells. Of the notes on several tasks, few concern a grid."""
    order = [cell.task for cell in grid.cells]
    tasks = tuple(sorted(selection.tasks, key=lambda task: order.index(task.name)))
    kept = [note for note in selection.notes if note in notes or (LEFT_OUT in note and len(selection.across_tasks) > 1)]
    return selection.replace(tasks=tasks, grid=grid, notes=tuple(kept))


def label_of(keys: Sequence[str], values: Sequence[str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in zip(keys, values, strict=True))


def cells_of(selection: Selection) -> Iterator[tuple[GridCell, TaskSelection | None]]:
    tasks = {task.name: task for task in selection.tasks}
    return ((cell, tasks.get(cell.task)) for cell in (selection.grid.cells if selection.grid else ()))


def absent_baselines(task: TaskSelection) -> list[str]:
    return [name for name in task.eval.baselines if name not in {each.name for each in task.baselines}]


def faults(task: TaskSelection | None) -> list[str]:
    """Returns the ways in which the agent fails in a cell. A baseline that breaks the limits does not beat it."""
    if task is None:
        return ["could not be scored"]
    broken = [f"breaks the limit on {each.key}" for each in task.best.limits if not each.is_kept]
    rivals = [each for each in task.baselines if each.outcome == "worse" and each.keeps_limits]
    is_poor = task.against_random and task.against_random.outcome == "worse" and not task.eval.constraints
    absent = [f"has no score of {name} beside it" for name in absent_baselines(task)]
    return [
        *broken,
        *absent,
        *(f"is worse than {each.name}" for each in rivals),
        *["is worse than random play"] * bool(is_poor),
    ]
