"""A paper's figures, as PDF at the width of one of two columns."""

import io
import textwrap
from collections.abc import Iterator, Sequence
from itertools import cycle, product
from typing import Any

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from pipeline import stats
from pipeline.records import Interval, Job
from pipeline.report.paper.formats import Figure
from pipeline.report.paper.results import Results
from pipeline.report.paper.tables import about_the_scale
from pipeline.selection.statistics import estimates
from pipeline.tracking.appearance import PALETTE

WIDTH = 3.25  # inches
_POINTS, _PANELS_IN_A_FIGURE = 100, 12
_STYLE: Any = {
    **{"font.size": 7, "axes.titlesize": 7, "pdf.fonttype": 42, "text.parse_math": False, "lines.linewidth": 1},
    **{"axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.alpha": 0.25},
    **{"axes.linewidth": 0.5, "grid.linewidth": 0.4, "axes.formatter.useoffset": False, "axes.axisbelow": True},
}
_CURVES = {  # a figure's name: its metric, and what that is
    "learning_curves": ("validation/mean", "validation score", "The score of each checkpoint on validation episodes"),
    "training_curves": ("rollout/ep_rew_mean", "training return", "The mean return of the last 100 training episodes"),
}


def all_figures(results: Results) -> Iterator[Figure]:
    scores, labels = results.suite.scores, sorted(results.suite.methods)
    looks = cycle(product(("solid", "dashed", "dotted"), PALETTE))
    styles = {label: {"linestyle": line, "color": colour} for label, (line, colour) in zip(labels, looks, strict=False)}
    with matplotlib.rc_context(_STYLE):
        if scores:
            rows = [(label, *estimates.stratified_iqm(own), styles[label]) for label, own in scores.items()]
            caption = f"Interquartile mean, with 95% confidence intervals. {about_the_scale(results)}"
            yield Figure("iqm", caption, _intervals(rows, "IQM of the scaled score"))
            yield _profiles(results, styles)
        if pairs := results.pairs:
            rows = [
                (f"{a} > {b}", *estimates.probability_of_improvement(scores[a], scores[b]), styles[a]) for a, b in pairs
            ]
            caption = "Probability of improvement, with 95% confidence intervals."
            yield Figure("improvement", caption, _intervals(rows, "probability of improvement", even=0.5))
        for name in _CURVES:
            yield from _curves(name, results, styles)


def _figure(height: float) -> matplotlib.figure.Figure:
    return matplotlib.figure.Figure(figsize=(WIDTH, height), layout="constrained")


def _pdf(figure: matplotlib.figure.Figure) -> bytes:
    figure.savefig(content := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return content.getvalue()


def _add_legend(figure: matplotlib.figure.Figure, styles: dict[str, Any]) -> None:
    columns = max(1, min(len(styles), 56 // (max(map(len, styles)) + 8)))
    labels, lines = [textwrap.fill(label, 52) for label in styles], [Line2D([], [], **own) for own in styles.values()]
    figure.legend(lines, labels, loc="outside lower center", ncols=columns, frameon=False)
    figure.set_figheight(figure.get_figheight() + 0.15 * sum(1 + label.count("\n") for label in labels) / columns)


def _intervals(
    rows: Sequence[tuple[str, float, Interval | None, Any]], quantity: str, even: float | None = None
) -> bytes:
    labels = [textwrap.fill(label, 26) for label, *_ in rows]
    figure = _figure(0.55 + len(rows) * (0.08 + 0.11 * max(1 + label.count("\n") for label in labels)))
    axes = figure.subplots()
    for place, (_, value, interval, style) in enumerate(rows):
        axes.plot(
            interval or [value],
            [place] * len(interval or [value]),
            color=style["color"],
            lw=6,
            alpha=0.5,
            solid_capstyle="butt",
        )
        axes.plot(value, place, "k|", markersize=7)
    axes.set(xlabel=quantity, yticks=range(len(rows)), yticklabels=labels, ylim=(len(rows) - 0.5, -0.5))
    if even:
        axes.set_xlim(-0.02, 1.02)
        axes.axvline(even, color="k", linestyle="dashed", linewidth=0.5)
    return _pdf(figure)


def _profiles(results: Results, styles: dict[str, Any]) -> Figure:
    scores, data = results.suite.scores, []
    every = np.unique([score for own in scores.values() for task in own for score in task.by_seed])
    thresholds = np.unique([min(0, every[0] - 0.05), *every, max(1, every[-1]) + 0.05])
    axes = (figure := _figure(1.9)).subplots()
    for label, own in scores.items():
        shares, runs = (
            estimates.performance_profile(own, thresholds),
            len(own) ** 2 / sum(1 / len(task) for task in own),
        )
        low, high = np.transpose([stats.wilson_interval(share, round(runs)) for share in shares])
        axes.fill_between(thresholds, low, high, step="post", color=styles[label]["color"], alpha=0.15, linewidth=0)
        axes.step(thresholds, shares, where="post", **styles[label])
        columns = zip(thresholds, shares, low, high, strict=True)
        data += [
            {"method": label} | dict(zip(("threshold", "share", "low", "high"), row, strict=True)) for row in columns
        ]
    axes.set(xlabel="scaled score τ", ylabel="share of runs above τ", xlim=thresholds[[0, -1]])
    _add_legend(figure, {label: styles[label] for label in scores})
    caption = f"Performance profiles, with pointwise 95% confidence bands. {about_the_scale(results)}"
    return Figure("profiles", caption, _pdf(figure), data)


def _curves(name: str, results: Results, styles: dict[str, Any]) -> Iterator[Figure]:
    metric, quantity, meaning = _CURVES[name]
    bands: dict[str, dict[str, np.ndarray]] = {}
    for task, label, config in results.cells():
        jobs = results.jobs(task, config)
        is_own = metric != "validation/mean" or all(task.has_episodes_of(job.spec.task) for job in jobs)
        if is_own and len(jobs) == len(config.jobs) and (band := _band(jobs, metric)) is not None:
            bands.setdefault(task.name, {})[label] = band
    for first in range(0, len(bands), _PANELS_IN_A_FIGURE):
        envs, data = list(bands)[first : first + _PANELS_IN_A_FIGURE], []
        columns = 1 if len(envs) <= 3 else 2
        figure = _figure(0.2 + (1.3 if columns == 1 else 1.1) * (rows := -(-len(envs) // columns)))
        for place, env in enumerate(envs, 1):
            axes = figure.add_subplot(rows, columns, place, title=textwrap.fill(env, 56 // columns))
            axes.xaxis.set(major_formatter=EngFormatter(sep=""), major_locator=MaxNLocator(6 // columns))
            for label, (steps, mean, low, high) in bands[env].items():
                axes.fill_between(steps, low, high, color=styles[label]["color"], alpha=0.15, linewidth=0)
                axes.plot(steps, mean, marker="." if len(steps) == 1 else "", **styles[label])
                points = (dict(zip(("step", "mean", "low", "high"), row, strict=True)) for row in bands[env][label].T)
                data += [{"env": env, "method": label} | point for point in points]
            axes.set(xlim=(0, None), xlabel="environment steps" * (place > len(envs) - columns))
        figure.supylabel(quantity, fontsize=_STYLE["font.size"])
        _add_legend(figure, {label: styles[label] for env in envs for label in bands[env]})
        caption = f"{meaning}: the mean over seeds, with a pointwise 95% confidence band."
        yield Figure(name + f"_{first // _PANELS_IN_A_FIGURE + 1}" * bool(first), caption, _pdf(figure), data)


def _band(jobs: Sequence[Job], metric: str) -> np.ndarray | None:
    """Returns rows of steps, means and the ends of their t-intervals, over the steps that all the seeds have."""
    curves = [np.array([(line["step"], line[metric]) for line in job.metrics()[0] if metric in line]) for job in jobs]
    if not curves or not all(map(len, curves)):
        return None
    steps = np.unique(np.concatenate([curve[:, 0] for curve in curves]))
    steps = steps[(steps >= max(curve[0, 0] for curve in curves)) & (steps <= min(curve[-1, 0] for curve in curves))]
    steps = np.linspace(steps[0], steps[-1], _POINTS) if len(steps) > _POINTS else steps
    by_step = np.transpose([np.interp(steps, *curve.T) for curve in curves]).tolist()
    points = [(stats.mean(own), *(stats.t_interval(own) or (np.nan, np.nan))) for own in by_step]
    return np.vstack([steps, np.transpose(points)]) if points else None
