"""Fills the report's template from sweeps' folders."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from pipeline.auto.outcome import trials_table
from pipeline.auto.record import AutoRecord
from pipeline.auto.standings import standings
from pipeline.errors import InputError
from pipeline.evaluation.baseline import RANDOM
from pipeline.records import CandidateScore, Job, Selection, SweepRecord, TaskSelection
from pipeline.report import charts
from pipeline.report.metrics import metric_charts
from pipeline.search import outcome
from pipeline.search.record import SearchRecord
from pipeline.selection.merge import merge
from pipeline.selection.wording import tables, verdict
from pipeline.storage import store
from pipeline.tracking import appearance

REPORT = "report.html"
_CHECKPOINTS_LISTED, _TRIALS_LISTED, _SCENARIOS_LISTED = 10, 10, 5
_SEEDS_DRAWN = 10
_IN_A_PLOT = len(appearance.PALETTE)


def write_report(folders: Sequence[Path], file: Path) -> None:
    selections = {folder: _selection(folder) for folder in folders}
    if len(selections) == 1:
        ((home, selection),) = selections.items()
    else:
        home = file.parent
        selection = merge({store.relative(folder, home): own for folder, own in selections.items()})
    colours = appearance.colours(selection.tasks)
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = environment.get_template("page.html").render(
        title=", ".join(folder.name for folder in selections),
        selection=selection,
        overall=verdict.overall(selection),
        sections=[_section(task, home, colours) | {"legend": own} for task, own in tables.with_legends(selection)],
        searches=[_search(found, f.name, own) for f, own in selections.items() if (found := SearchRecord.find(f))],
        is_one_sweep=len(selections) == 1,
        recipes={f.name: trials_table(standings(auto, f)) for f in selections if (auto := AutoRecord.find(f))},
        across_tasks=tables.across_tasks(selection),
        tables=tables,
        colours=colours,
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
    """Returns the commands that run the sweep again as a new one. If it was added to, only `rerun` does that."""
    record = SweepRecord.read(folder)
    typed = [word for word in record.command if not word.lstrip("+").startswith("name=")]
    commands = [
        *([] if record.earlier_commands else [typed]),
        *([["rerun", store.shown(folder)]] if record.jobs else []),
    ]
    return [shlex.join(["python", "-m", "pipeline", *words]) for words in commands]


def _section(task: TaskSelection, home: Path, colours: Mapping[str, str]) -> dict[str, Any]:
    by_job: dict[str, list[CandidateScore]] = {}
    for candidate in task.candidates:
        by_job.setdefault(candidate.job, []).append(candidate)
    colour = colours.get(task.best.label, appearance.PALETTE[0])
    return {
        "task": task,
        "figures": list(_key_figures(task)),
        "checkpoints": tables.checkpoints(task, _CHECKPOINTS_LISTED),
        "scenarios": charts.scenario_scores(task, colour, tables.scenario_noun(task)) if task.baselines else None,
        "colour": colour,
        "baseline_lines": charts.baselines(task),
        "losses": list(tables.hardest_scenarios(task, _SCENARIOS_LISTED)),
        "paragraphs": verdict.paragraphs(task),
        "winner": verdict.best_agent(task),
        "plots": [_plots(task, first, by_job, home, colours) for first in range(0, len(task.configs), _IN_A_PLOT)],
    }


def _key_figures(task: TaskSelection) -> Iterator[tuple[str, str, str]]:
    """Yields the large numbers below the verdict, each as its title, its value and a line of detail."""
    best, (leader, *rivals) = task.best, task.configs
    spread = (
        f"95% interval {verdict.span(best.test_interval)}"
        if best.test_worst != best.test_mean and best.test_interval
        else ""
    )
    yield "The best agent scores", verdict.number(best.test_mean), "unreliable" if best.unreliable else spread
    for rival in (each for each in rivals[:1] if each.gap_interval and each.mean != leader.mean):
        sure = "could be chance" if rival.tied_with_leader else "more than chance explains"
        detail = f"{sure} (interval {verdict.span(rival.gap_interval)})"
        yield (
            f"The mean of {leader.label} minus that of {rival.label}",
            verdict.number(leader.mean - rival.mean),
            detail,
        )
    for each in task.games:
        yield f"Wins against {each.name}", verdict.percent(each.shares["wins"]), f"of {each.games:,} test games"
    for baseline in task.baselines:
        detail = f"the agent wins {tables.wins(task, baseline.name)}"
        yield f"The baseline {baseline.name} scores", verdict.number(baseline.test_mean), detail
    if task.random_mean is not None and not task.games and RANDOM not in task.eval.baselines.values():
        yield "Random play scores", verdict.number(task.random_mean), "on the same episodes"


def _plots(
    task: TaskSelection, first: int, by_job: dict[str, list[CandidateScore]], home: Path, colours: Mapping[str, str]
) -> dict[str, Any]:
    """Returns the charts of the configs from that place in the ranking on, as many as fit in one."""
    configs = task.configs[first : first + _IN_A_PLOT]
    winner_last = sorted(configs, key=lambda config: config.label != task.best.label)[::-1]
    jobs = {colours[config.label]: [by_job[name] for name in config.jobs] for config in winner_last}
    logged = {c: [Job((home / each[0].source).parents[1]).metrics()[0] for each in own] for c, own in jobs.items()}
    curves = {colour: list(filter(None, map(_curve, own))) for colour, own in logged.items()}
    checkpoints = {colour: [candidate for each in own for candidate in each] for colour, own in jobs.items()}
    return {
        "first": first + 1,
        "labels": [each.label for each in configs],
        "training_lines": charts.references(task, in_training=True),
        "lines": charts.references(task),
        "has_best_agent": any(task.best.job in config.jobs for config in configs),
        "curves": charts.learning_curves(curves, task) if any(curves.values()) and not task.games else None,
        "ratings": charts.ratings_over_training(checkpoints, task) if task.tournament else None,
        "dots": charts.checkpoint_scores(checkpoints, task),
        "metrics": list(metric_charts({colour: own[:_SEEDS_DRAWN] for colour, own in logged.items()})),
    }


def _search(record: SearchRecord, name: str, selection: Selection) -> dict[str, Any]:
    return {
        "name": name,
        "record": record,
        "tally": " ".join(outcome.tally(record)),
        "progress": charts.search_progress(record, next(iter(selection.tasks), None)),
        "lines": charts.references(next(iter(selection.tasks), None)),
        "keys": sorted(record.space.dimensions, key=lambda dimension: -record.importance.get(dimension.key, 0)),
        "trials": outcome.trials_table(record, _TRIALS_LISTED),
    }


def _curve(lines: Sequence[dict[str, Any]]) -> charts.Curve | None:
    key = "rollout/ep_rew_mean"
    points = [(line["step"], line[key]) for line in lines if key in line]
    return charts.Curve(*np.array(points).T) if points else None
