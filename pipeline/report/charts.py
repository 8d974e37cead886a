"""The report's charts, as SVG. They hold numbers only: names are in the page, where they stay text."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from pipeline.records import CandidateScore, TaskSelection
from pipeline.search.record import SearchRecord

# After Okabe and Ito's colours, which stay distinct for colour-blind readers. These show on white and on black.
COLOURS = ("#1f86c8", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#9467bd", "#8a8a8a")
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
}


class Curve(NamedTuple):
    steps: np.ndarray
    scores: np.ndarray


def learning_curves(configs: Sequence[Sequence[Curve]], task: TaskSelection) -> str:
    """For each config, the mean over its seeds and a band from the lowest to the highest."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes("training return", task if task.eval.metric == "return" else None)
        for colour, curves in zip(COLOURS, configs, strict=False):
            if curves:
                steps = np.linspace(max(c.steps[0] for c in curves), min(c.steps[-1] for c in curves), 100)
                scores = np.array([np.interp(steps, *curve) for curve in curves])
                axes.fill_between(steps, scores.min(0), scores.max(0), color=colour, alpha=0.15, linewidth=0)
                axes.plot(steps, scores.mean(0), color=colour, marker="o" if steps[0] == steps[-1] else "")
        return _svg(axes)


def ratings_over_training(configs: Sequence[Sequence[CandidateScore]], task: TaskSelection) -> str:
    """A line for each run."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes("rating", None)
        for colour, own in zip(COLOURS, configs, strict=False):
            for job in sorted({candidate.job for candidate in own}):
                points = sorted((c.step, c.rating) for c in own if c.job == job and c.rating is not None)
                axes.plot(*zip(*points, strict=True), color=colour, marker="o", markersize=3, alpha=0.8)
        return _svg(axes)


def checkpoint_scores(configs: Sequence[Sequence[CandidateScore]], task: TaskSelection) -> str:
    """A dot for each checkpoint, larger where it played more episodes."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes("validation score", task)
        for colour, own in zip(COLOURS, configs, strict=False):
            sizes = [12 + 40 * c.episodes / task.eval.max_episodes for c in own]
            points = [c.step for c in own], [c.validation_mean for c in own]
            axes.scatter(*points, sizes, color=colour, alpha=0.55, linewidths=0)
        if has_best_agent(configs, task):
            axes.scatter(task.best.step, task.best.validation_mean, 170, facecolors="none", edgecolors=_INK)
        return _svg(axes)


def search_progress(record: SearchRecord, task: TaskSelection | None) -> str:
    """A mark for each trial, and a line along the best finished one so far."""
    trials, sign = record.trials, record.space.start.eval.sign
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes("validation score", task, along="trial")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        numbers = {status: [t.number for t in trials if t.status == status] for status in ("pruned", "finished")}
        scores = {status: [record.best_of(t) for t in trials if t.status == status] for status in numbers}
        axes.scatter(numbers["pruned"], scores["pruned"], 24, facecolors="none", edgecolors=COLOURS[-1], linewidths=0.8)
        axes.scatter(numbers["finished"], scores["finished"], 30, color=COLOURS[0], linewidths=0, zorder=3)
        if len(best := sign * np.maximum.accumulate(sign * np.array(scores["finished"]))):
            axes.step([*numbers["finished"], len(trials)], [*best, best[-1]], where="post", color=COLOURS[0], lw=1)
        failed = [trial.number for trial in trials if trial.status == "failed"]
        axes.plot(failed, [0.03] * len(failed), "x", color=COLOURS[1], transform=axes.get_xaxis_transform())
        axes.set_xlim(right=len(trials) + 1)
        return _svg(axes)


def has_best_agent(configs: Sequence[Sequence[CandidateScore]], task: TaskSelection) -> bool:
    return any(each.source == task.best.source for own in configs for each in own)


def has_random_line(task: TaskSelection) -> bool:
    """Random play is scored on the test episodes, which may be on another scale than validation's."""
    return task.random_mean is not None and not (task.eval.test_env_kwargs or task.eval.test_scenarios)


def _axes(quantity: str, task: TaskSelection | None, along: str = "env steps") -> Axes:
    figure = Figure(figsize=(5.2, 3.1))
    axes = figure.add_axes((0.14, 0.16, 0.83, 0.81), xlabel=along, ylabel=quantity)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if task and task.random_mean is not None and has_random_line(task):
        axes.axhline(task.random_mean, color="#888888", linestyle="--", linewidth=1)
    return axes


def _svg(axes: Axes) -> str:
    axes.set_xlim(left=0)
    text = io.StringIO()
    blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    axes.figure.savefig(text, format="svg", metadata=blank)  # type: ignore[union-attr]
    return text.getvalue()[text.getvalue().index("<svg") :].replace(_INK, "currentColor")
