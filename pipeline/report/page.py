"""Fills the report's template from sweeps' folders."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from pipeline.errors import InputError
from pipeline.records import CandidateScore, Job, Selection, SweepRecord, TaskSelection
from pipeline.report import charts
from pipeline.search import outcome
from pipeline.search.record import SearchRecord
from pipeline.selection.merge import merge
from pipeline.selection.wording import tables, verdict
from pipeline.storage import store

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
    by_job: dict[str, list[CandidateScore]] = {}
    for candidate in task.candidates:
        by_job.setdefault(candidate.job, []).append(candidate)
    return {
        "task": task,
        "figures": list(_key_figures(task)),
        "leaderboard": tables.leaderboard(task),
        "checkpoints": tables.checkpoints(task, _CHECKPOINTS_LISTED),
        "baselines": tables.baselines(task),
        "losses": list(tables.hardest_scenarios(task, _SCENARIOS_LISTED)),
        "winner": verdict.best_agent(task),
        "plots": [_plots(task, first, by_job, home) for first in range(0, len(task.configs), len(charts.COLOURS))],
        "tournament": tables.tournament(task),
        "games": tables.games(task),
    }


def _key_figures(task: TaskSelection) -> Iterator[tuple[str, str, str]]:
    """What the first screen has beside the verdict: each with its title, its value, and how sure that is."""
    best, (leader, *rivals) = task.best, task.configs
    spread = f"95% interval {verdict.span(best.test_interval)}" if best.test_interval else "no interval"
    who = f"{best.label}, step {best.step:,}"
    yield (
        "Best agent's test mean",
        verdict.number(best.test_mean),
        f"{'unreliable' if best.unreliable else spread}; {who}",
    )
    for rival in rivals[:1]:
        gap = f"interval {verdict.span(rival.gap_interval)}" if rival.gap_interval else "no interval"
        sure = {False: "more than chance explains", True: "could be chance", None: "too few seeds to tell"}
        title = f"{leader.label} minus {rival.label}"
        yield title, verdict.number(leader.mean - rival.mean), f"{gap}; {sure[rival.tied_with_leader]}"
    for each in task.games:
        yield f"Wins against {each.name}", verdict.percent(each.shares["wins"]), f"of {each.games:,} test games"
    for baseline in task.baselines:
        yield (
            f"The baseline {baseline.name}",
            verdict.number(baseline.test_mean),
            f"the best agent is {baseline.outcome}",
        )
    if task.random_mean is not None and not task.games:
        yield "A random policy", verdict.number(task.random_mean), "on the same episodes"


def _plots(task: TaskSelection, first: int, by_job: dict[str, list[CandidateScore]], home: Path) -> dict[str, Any]:
    """Of as many configs as there are colours, from that place in the ranking."""
    configs = task.configs[first : first + len(charts.COLOURS)]
    jobs = [[Job((home / by_job[name][0].source).parents[1]) for name in each.jobs] for each in configs]
    curves = [list(filter(None, map(_curve, own))) for own in jobs]
    checkpoints = [[candidate for name in each.jobs for candidate in by_job[name]] for each in configs]
    return {
        "first": first + 1,
        "labels": [each.label for each in configs],
        "has_random_line": charts.has_random_line(task),
        "has_best_agent": charts.has_best_agent(checkpoints, task),
        "curves": charts.learning_curves(curves, task) if any(curves) and not task.games else None,
        "ratings": charts.ratings_over_training(checkpoints, task) if task.tournament else None,
        "dots": charts.checkpoint_scores(checkpoints, task),
    }


def _search(record: SearchRecord, name: str, selection: Selection) -> dict[str, Any]:
    return {
        "name": name,
        "record": record,
        "tally": " ".join(outcome.tally(record)),
        "progress": charts.search_progress(record, next(iter(selection.tasks), None)),
        "has_random_line": any(map(charts.has_random_line, selection.tasks[:1])),
        "keys": sorted(record.space.dimensions, key=lambda dimension: -record.importance.get(dimension.key, 0)),
        "trials": outcome.trials_table(record, _TRIALS_LISTED),
    }


def _curve(job: Job) -> charts.Curve | None:
    key = "rollout/ep_rew_mean"
    points = [(line["step"], line[key]) for line in job.metrics()[0] if key in line]
    return charts.Curve(*np.array(points).T) if points else None
