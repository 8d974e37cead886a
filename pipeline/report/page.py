"""Fills the report's template from sweeps' folders."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from pipeline.auto.outcome import trials_table
from pipeline.auto.record import AutoRecord
from pipeline.auto.standings import standings
from pipeline.config.stored import BEST
from pipeline.evaluation.baseline import RANDOM
from pipeline.records import CandidateScore, Selection, TaskSelection
from pipeline.report import charts
from pipeline.report.heat_map import heat_map
from pipeline.report.metrics import metric_charts
from pipeline.report.sweeps import commands_of, job_of, read_sweeps
from pipeline.search import outcome
from pipeline.search.record import SearchRecord
from pipeline.selection.wording import grid, suite, tables, verdict
from pipeline.selection.wording.limits import limit_text
from pipeline.selection.wording.numbers import number, percent, span
from pipeline.storage import store
from pipeline.tracking import appearance

_CHECKPOINTS_LISTED, _TRIALS_LISTED, _SCENARIOS_LISTED = 10, 10, 5
_SEEDS_DRAWN = 10
_IN_A_PLOT = len(appearance.PALETTE)


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.globals |= {"number": number, "ticks": _ticks, "player_colour": _player_colour}
    return environment.get_template(name)


def _ticks(low: float, high: float, count: int) -> list[str]:
    """Returns evenly spaced labels, with as many digits as it takes to tell them apart."""
    size, step = max(abs(low), abs(high)) or 1, (high - low) or 1
    digits = min(7, max(3 + int(np.log10(max(1, size / step))), len(str(int(size))) * (size < 1e6)))
    return [f"{tick if abs(tick) > 1e-4 * step else 0:.{digits}g}" for tick in np.linspace(low, high, count)]


def _player_colour(player: int) -> str:
    return appearance.PALETTE[player % len(appearance.PALETTE)]


def write_report(folders: Sequence[Path], file: Path) -> None:
    selections, selection, home = read_sweeps(folders, file.parent)
    colours = appearance.colours(selection.tasks)
    page = template("page.html").render(
        title=", ".join(folder.name for folder in selections),
        selection=selection,
        overall=suite.overall(selection),
        sections=[_section(task, home, colours) | {"legend": own} for task, own in tables.with_legends(selection)],
        searches=[each for folder, own in selections.items() for each in _searches(folder, own)],
        is_one_sweep=len(selections) == 1,
        recipes={f.name: trials_table(standings(auto, f)) for f in selections if (auto := AutoRecord.find(f))},
        across_tasks=tables.across_tasks(selection),
        tables=tables,
        grid=grid,
        heat=heat_map(selection),
        colours=colours,
        commands=[command for folder in selections for command in commands_of(folder)],
    )
    store.write_text(file, page)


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
        f"95% interval {span(best.test_interval)}" if best.test_worst != best.test_mean and best.test_interval else ""
    )
    yield "The best agent scores", number(best.test_mean), "unreliable" if best.unreliable else spread
    for limit in best.limits:
        kept = "keeps" if limit.is_kept else "BREAKS"
        yield limit.key, number(limit.mean), f"{kept} the limit of {limit_text(task.eval.constraints[limit.key])}"
    for rival in (each for each in rivals[:1] if each.gap_interval and each.mean != leader.mean):
        sure = "could be chance" if rival.tied_with_leader else "more than chance explains"
        detail = f"{sure} (interval {span(rival.gap_interval)})"
        yield (
            f"The mean of {leader.label} minus that of {rival.label}",
            number(leader.mean - rival.mean),
            detail,
        )
    for each in task.games:
        yield f"Wins against {each.name}", percent(each.shares["wins"]), f"of {each.games:,} test games"
    for baseline in task.baselines:
        detail = f"the agent wins {tables.wins(task, baseline.name)}"
        yield f"The baseline {baseline.name} scores", number(baseline.test_mean), detail
    if task.random_mean is not None and not task.games and RANDOM not in task.eval.baselines.values():
        yield "Random play scores", number(task.random_mean), "on the same episodes"


def _plots(
    task: TaskSelection, first: int, by_job: dict[str, list[CandidateScore]], home: Path, colours: Mapping[str, str]
) -> dict[str, Any]:
    """Returns the charts of the configs from that place in the ranking on, as many as fit in one."""
    configs = task.configs[first : first + _IN_A_PLOT]
    winner_last = sorted(configs, key=lambda config: config.label != task.best.label)[::-1]
    jobs = {colours[config.label]: [by_job[name] for name in config.jobs] for config in winner_last}
    logged = {c: [job_of(each[0], home).metrics()[0] for each in own] for c, own in jobs.items()}
    curves = {colour: list(filter(None, map(_curve, own))) for colour, own in logged.items()}
    checkpoints = {colour: [candidate for each in own for candidate in each] for colour, own in jobs.items()}
    return {
        "first": first + 1,
        "has_limits": bool(task.eval.constraints),
        "labels": [each.label for each in configs],
        "training_lines": charts.references(task, in_training=True),
        "lines": charts.references(task),
        "has_best_agent": any(task.best.job in config.jobs for config in configs),
        "curves": charts.learning_curves(curves, task) if any(curves.values()) and not task.games else None,
        "ratings": charts.ratings_over_training(checkpoints, task) if task.tournament else None,
        "dots": charts.checkpoint_scores(checkpoints, task),
        "metrics": list(metric_charts({colour: own[:_SEEDS_DRAWN] for colour, own in logged.items()})),
    }


def _searches(folder: Path, selection: Selection) -> Iterator[dict[str, Any]]:
    if not (record := SearchRecord.find(folder)):
        return
    task = None if record.space.others else next(iter(selection.tasks), None)
    for file, study in (outcome.files_by_method(record) or {BEST: record}).items():
        yield {
            "name": folder.name,
            "file": file,
            "record": study,
            "tally": " ".join(outcome.tally(study)),
            "progress": charts.search_progress(study, task),
            "lines": charts.references(task),
            "keys": sorted(study.space.dimensions, key=lambda dimension: -study.importance.get(dimension.key, 0)),
            "trials": outcome.trials_table(study, _TRIALS_LISTED),
        }


def _curve(lines: Sequence[dict[str, Any]]) -> charts.Curve | None:
    key = "rollout/ep_rew_mean"
    points = [(line["step"], line[key]) for line in lines if key in line]
    return charts.Curve(*np.array(points).T) if points else None
