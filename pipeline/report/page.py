"""Fills the report's template from sweeps' folders."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from pipeline import store
from pipeline.errors import InputError
from pipeline.records import Job, Selection, SweepRecord, TaskSelection
from pipeline.report import charts
from pipeline.search import outcome
from pipeline.search.record import SearchRecord
from pipeline.selection import tables, verdict
from pipeline.selection.merge import merge

REPORT = "report.html"
_CHECKPOINTS_LISTED, _TRIALS_LISTED, _SCENARIOS_LISTED = 10, 10, 5


def write_report(folders: Sequence[Path], file: Path) -> None:
    selections = {folder: _selection(folder) for folder in folders}
    if len(selections) == 1:
        ((home, selection),) = selections.items()
    else:
        home = file.parent
        selection = merge({store.relative(folder, home): own for folder, own in selections.items()})
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = environment.get_template("page.html").render(
        title=", ".join(folder.name for folder in selections),
        selection=selection,
        sections=[_section(task, home) for task in selection.tasks],
        searches=[_search(found, f.name, own) for f, own in selections.items() if (found := SearchRecord.find(f))],
        across_tasks=tables.across_tasks(selection),
        colours=charts.COLOURS,
        commands=[command for folder in selections for command in _commands(folder)],
    )
    store.write_text(file, page)


def _selection(folder: Path) -> Selection:
    if selection := Selection.find(folder):
        return selection
    if SweepRecord.find(folder):
        raise InputError(f"{store.shown(folder)} has not finished, so there is nothing to report yet. Resume it.")
    raise InputError(f"{store.shown(folder)} is not a sweep's folder. Name one, such as outputs/NAME.")


def _commands(folder: Path) -> list[str]:
    """Without its name, a command makes a new sweep. One that was added to can be repeated only as a whole."""
    record = SweepRecord.read(folder)
    typed = [word for word in record.command if not word.lstrip("+").startswith("name=")]
    commands = [
        *([] if record.earlier_commands else [typed]),
        *([["rerun", store.shown(folder)]] if record.jobs else []),
    ]
    return [shlex.join(["python", "-m", "pipeline", *words]) for words in commands]


def _section(task: TaskSelection, home: Path) -> dict[str, Any]:
    configs = task.configs[: len(charts.COLOURS)]
    folders = {candidate.job: (home / candidate.source).parents[1] for candidate in task.candidates}
    curves = [[curve for name in c.jobs if (curve := _curve(Job(folders[name])))] for c in configs]
    checkpoints = [[candidate for candidate in task.candidates if candidate.job in c.jobs] for c in configs]
    return {
        "task": task,
        "heading": task.heading,
        "leaderboard": tables.leaderboard(task),
        "checkpoints": tables.checkpoints(task, _CHECKPOINTS_LISTED),
        "baselines": tables.baselines(task),
        "losses": list(tables.hardest_scenarios(task, _SCENARIOS_LISTED)),
        "has_random_line": charts.has_random_line(task),
        "winner": verdict.best_agent(task),
        "charted": configs,
        "curves": charts.learning_curves(curves, task) if any(curves) and not task.games else None,
        "ratings": charts.ratings_over_training(checkpoints, task) if task.tournament else None,
        "tournament": tables.tournament(task),
        "games": tables.games(task),
        "dots": charts.checkpoint_scores(checkpoints, task),
    }


def _search(record: SearchRecord, name: str, selection: Selection) -> dict[str, Any]:
    return {
        "name": name,
        "record": record,
        "tally": " ".join(outcome.tally(record)),
        "progress": charts.search_progress(record, next(iter(selection.tasks), None)),
        "keys": sorted(record.space.dimensions, key=lambda dimension: -record.importance.get(dimension.key, 0)),
        "trials": outcome.trials_table(record, _TRIALS_LISTED),
    }


def _curve(job: Job) -> charts.Curve | None:
    key = "rollout/ep_rew_mean"
    points = [(line["step"], line[key]) for line in job.metrics()[0] if key in line]
    return charts.Curve(*np.array(points).T) if points else None
