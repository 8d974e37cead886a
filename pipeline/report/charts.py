"""The report's charts, as SVG. They hold numbers only: names are in the page, where they stay text."""

import io
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import PurePosixPath
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from pipeline.evaluation.baseline import RANDOM
from pipeline.records import CandidateScore, TaskSelection
from pipeline.search.record import Study
from pipeline.tracking.appearance import PALETTE

_INK = "#010101"  # becomes the page's text colour, which follows the reader's dark mode
_STYLE = {
    **dict.fromkeys(
        ["text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color", "grid.color"], _INK
    ),
    **dict.fromkeys(["figure.facecolor", "axes.facecolor"], "none"),
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.1,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
}
_BASELINE_LINES = [(_INK, "solid"), ("#888888", "solid"), (_INK, "dotted"), (_INK, "dashed"), ("#888888", "dotted")]
_RANDOM_LINE = "#888888", "dashed"


class Curve(NamedTuple):
    steps: np.ndarray
    scores: np.ndarray


class Reference(NamedTuple):
    """A baseline or random play, with its test score and its line. Matplotlib and CSS share the names of styles."""

    name: str
    score: float
    colour: str
    style: str


def baselines(task: TaskSelection) -> list[Reference]:
    lines = zip(task.baselines, cycle(_BASELINE_LINES))
    return [Reference(each.name, each.test_mean, *line) for each, line in lines]


def references(task: TaskSelection | None, in_training: bool = False) -> list[Reference]:
    """Returns the level lines for a chart of validation scores, or of training returns.

    Baselines and random play are scored on the test episodes, so they are left out if those may be on another scale.
    """
    if (
        not task
        or task.eval.test_env_kwargs
        or task.eval.test_scenarios
        or (in_training and task.eval.metric != "return")
    ):
        return []
    if task.random_mean is None or RANDOM in task.eval.baselines.values():
        return baselines(task)
    return [*baselines(task), Reference("random play", task.random_mean, *_RANDOM_LINE)]


def learning_curves(by_colour: Mapping[str, Sequence[Curve]], task: TaskSelection) -> str:
    """Draws each config's mean over its seeds, in a band from the lowest to the highest. The last config is on top."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes("reward per training episode", references(task, in_training=True))
        for colour, curves in by_colour.items():
            if curves:
                steps = np.linspace(max(c.steps[0] for c in curves), min(c.steps[-1] for c in curves), 100)
                scores = np.array([np.interp(steps, *curve) for curve in curves])
                axes.fill_between(steps, scores.min(0), scores.max(0), color=colour, alpha=0.15, linewidth=0)
                axes.plot(steps, scores.mean(0), color=colour, marker="o" if steps[0] == steps[-1] else "")
        return _svg(axes)


def rating(candidate: CandidateScore, task: TaskSelection) -> float | None:
    """Returns a finalist's rating in the tournament, and any other checkpoint's against the common opponents."""
    finalists = task.tournament.finalists if task.tournament else ()
    place = PurePosixPath(candidate.source).parts[-3:]  # a report on several sweeps puts their folders in front
    return next((each.rating for each in finalists if PurePosixPath(each.source).parts[-3:] == place), candidate.rating)


def ratings_over_training(by_colour: Mapping[str, Sequence[CandidateScore]], task: TaskSelection) -> str:
    """Draws a line for each run, and a ring round the best agent."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes("rating")
        for colour, own in by_colour.items():
            for job in sorted({c.job for c in own}, key=lambda job: (job == task.best.job, job)):
                points = sorted((c.step, rating(c, task)) for c in own if c.job == job and c.rating is not None)
                axes.plot(*zip(*points, strict=True), color=colour, marker="o", markersize=3)
            for best in (c for c in own if c.source == task.best.source):
                _ring(axes, best.step, rating(best, task) or 0)
        return _svg(axes)


def checkpoint_scores(by_colour: Mapping[str, Sequence[CandidateScore]], task: TaskSelection) -> str:
    """Draws a dot for each checkpoint, larger where it played more episodes, and a ring round the best agent."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes("validation score", references(task))
        for colour, own in by_colour.items():
            sizes = [12 + 40 * c.episodes / task.eval.max_episodes for c in own]
            points = [c.step for c in own], [c.validation_mean for c in own]
            faces = ["none" if c.breaks_limits else colour for c in own]
            axes.scatter(*points, sizes, facecolors=faces, edgecolors=colour, alpha=0.7, linewidths=0.7, zorder=2)
            if any(c.source == task.best.source for c in own):
                _ring(axes, task.best.step, task.best.validation_mean)
        return _svg(axes)


def scenario_scores(task: TaskSelection, colour: str, noun: str) -> str:
    """Draws the score of each baseline in each test scenario, and the best agent's on top of them."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes("test score", along=f"test {noun}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        numbers, marker = [each.number for each in task.scenarios], "o" if len(task.scenarios) <= 30 else ""
        for line in baselines(task):
            scores = [each.baselines[line.name] for each in task.scenarios]
            axes.plot(numbers, scores, color=line.colour, linestyle=line.style, lw=1, marker=marker, markersize=3)
        axes.plot(numbers, [each.score for each in task.scenarios], color=colour, marker=marker, markersize=4)
        return _svg(axes)


def search_progress(record: Study, task: TaskSelection | None) -> str:
    """Draws a mark for each trial, and a line along the best finished one so far."""
    trials, sign = record.trials, record.sign
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes(record.measure, references(task), along="trial")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        numbers = {status: [t.number for t in trials if t.status == status] for status in ("pruned", "finished")}
        scores = {status: [record.best_of(t) for t in trials if t.status == status] for status in numbers}
        axes.scatter(numbers["pruned"], scores["pruned"], 24, facecolors="none", edgecolors=PALETTE[-1], linewidths=0.8)
        axes.scatter(numbers["finished"], scores["finished"], 30, color=PALETTE[0], linewidths=0, zorder=3)
        if len(best := sign * np.maximum.accumulate(sign * np.array(scores["finished"]))):
            axes.step([*numbers["finished"], len(trials)], [*best, best[-1]], where="post", color=PALETTE[0], lw=1)
        failed = [trial.number for trial in trials if trial.status == "failed"]
        axes.plot(failed, [0.03] * len(failed), "x", color=PALETTE[1], transform=axes.get_xaxis_transform())
        axes.set_xlim(right=len(trials) + 1)
        return _svg(axes)


def _ring(axes: Axes, step: int, score: float) -> None:
    axes.scatter(step, score, 170, facecolors="none", edgecolors=_INK, zorder=3, clip_on=False)


def _axes(quantity: str, lines: Sequence[Reference] = (), along: str = "training steps") -> Axes:
    figure = Figure(figsize=(4.8, 3.0))
    axes = figure.add_axes((0.19, 0.16, 0.77, 0.78), xlabel=along, ylabel=quantity)  # with room for the longest ticks
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    for line in lines:
        axes.axhline(line.score, color=line.colour, linestyle=line.style, linewidth=1)
    return axes


def _svg(axes: Axes) -> str:
    axes.set_xlim(left=0)
    text = io.StringIO()
    blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    axes.figure.savefig(text, format="svg", metadata=blank)  # type: ignore[union-attr]
    return text.getvalue()[text.getvalue().index("<svg") :].replace(_INK, "currentColor")
