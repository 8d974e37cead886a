"""The report's charts, as SVG. They hold numbers only: names are in the page, where they stay text."""

import io
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from pipeline.records import CandidateScore, TaskSelection

# Okabe and Ito's colours, which stay distinct for colour-blind readers, and a purple.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#555555")
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#eeeeee",
    "axes.axisbelow": True,
}


class Curve(NamedTuple):
    steps: np.ndarray
    scores: np.ndarray


def learning_curves(configs: Sequence[Sequence[Curve]], task: TaskSelection) -> str:
    """For each config, the mean over its seeds and a band from the lowest to the highest."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes("training score", task)
        for colour, curves in zip(COLOURS, configs, strict=False):
            if curves:
                steps = np.linspace(max(c.steps[0] for c in curves), min(c.steps[-1] for c in curves), 100)
                scores = np.array([np.interp(steps, *curve) for curve in curves])
                axes.fill_between(steps, scores.min(0), scores.max(0), color=colour, alpha=0.15, linewidth=0)
                axes.plot(steps, scores.mean(0), color=colour, marker="o" if steps[0] == steps[-1] else "")
        return _svg(axes)


def checkpoint_scores(configs: Sequence[Sequence[CandidateScore]], task: TaskSelection) -> str:
    """A dot for each checkpoint, larger where it played more episodes."""
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        axes = _axes("validation score", task)
        for colour, own in zip(COLOURS, configs, strict=False):
            sizes = [12 + 40 * c.episodes / task.eval.max_episodes for c in own]
            points = [c.step for c in own], [c.validation_mean for c in own]
            axes.scatter(*points, sizes, color=colour, alpha=0.55, linewidths=0)
        axes.scatter(task.best.step, task.best.validation_mean, 170, facecolors="none", edgecolors="black")
        return _svg(axes)


def _axes(quantity: str, task: TaskSelection) -> Axes:
    figure = Figure(figsize=(5.2, 3.1))
    axes = figure.add_axes((0.13, 0.15, 0.84, 0.82), xlabel="env steps", ylabel=quantity)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if task.random_mean is not None:
        axes.axhline(task.random_mean, color="#888888", linestyle="--", linewidth=1)
    return axes


def _svg(axes: Axes) -> str:
    axes.set_xlim(left=0)
    text = io.StringIO()
    blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    axes.figure.savefig(text, format="svg", metadata=blank)  # type: ignore[union-attr]
    return text.getvalue()[text.getvalue().index("<svg") :]
