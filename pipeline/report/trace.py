"""Writes what `trace` has played: a log for each player, and one page."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.agent.agent import Agent
from pipeline.demonstrations.conversion import Conversion
from pipeline.envs import signals
from pipeline.errors import PipelineError
from pipeline.evaluation.traces import Trace
from pipeline.records import Panel
from pipeline.report.page import template
from pipeline.selection.episode_plots import AGENT, MOST_PANELS, column_names, episode_plot, episode_title, panel
from pipeline.spec import EnvSpec, EvalSpec
from pipeline.storage import store

PAGE = "trace.html"
Traces = Mapping[str, Mapping[int, Trace]]  # by player, and by the test episode's number
_EPISODES_DRAWN, _ACTIONS_VARIED = 10, 12
_MOMENTS, _POINTS, _STEPS_TO_SETTLE = 5, 25, 8


def write_log(file: Path, traces: Mapping[int, Trace], env: EnvSpec) -> None:
    """Writes the form that `train.demonstrations` reads, with further columns for the numbers in `info`."""
    observations, actions = column_names(next(iter(traces.values())), env)
    keys = list(dict.fromkeys(key for each in traces.values() for key in each.infos))

    def rows() -> Iterator[list[Any]]:
        for number, trace in traces.items():
            steps = len(trace.rewards)
            ends = np.outer(np.arange(steps) == steps - 1, [trace.terminated, not trace.terminated])
            infos = [trace.infos.get(key, np.full(steps, np.nan)) for key in keys]
            taken = np.column_stack([trace.actions, trace.rewards, ends, *infos])
            table = np.hstack([trace.observations, np.vstack([taken, np.full(taken.shape[1], np.nan)])])
            yield from ([number + 1, step, *map(_cell, row)] for step, row in enumerate(table.tolist()))

    others = ["reward", "terminated", "truncated", *(f"info/{key}" for key in keys)]
    signals.write_csv(file, ["episode", "step", *observations, *actions, *others], rows())


def _cell(value: float) -> str:
    """Returns the shortest text that gives the number back, as a float32 if it is one."""
    is_single = abs(value) < 1e38 and float(np.float32(value)) == value
    return "" if np.isnan(value) else str(np.float32(value) if is_single else value).removesuffix(".0")


def write_page(file: Path, agent: Agent, traces: Traces, settings: EvalSpec) -> None:
    env, numbers = agent.manifest.env, list(traces[AGENT])
    plots = [
        episode_plot(episode_title(settings, n), {who: each[n] for who, each in traces.items()}, env, settings)
        for n in numbers[:_EPISODES_DRAWN]
    ]
    notes = [f"The logs have all {len(numbers)} episodes."] * (len(numbers) > len(plots))
    if not (width := traces[AGENT][numbers[0]].observations.shape[1]) or width > MOST_PANELS:
        notes += [
            f"Only the first {MOST_PANELS} observations are drawn."
            if width
            else "The observations are too large to draw."
        ]
    try:
        responses = dict(_responses(agent, list(traces[AGENT].values()))) if width else {}
    except PipelineError:
        responses, notes = {}, [*notes, "The action's response is not drawn, since env.wrappers need the env itself."]
    page = template("trace.html").render(
        title=store.shown(agent.folder), plots=plots, notes=notes, responses=responses, moments=_MOMENTS
    )
    store.write_text(file, page)


def _responses(agent: Agent, traces: Sequence[Trace]) -> Iterator[tuple[str, list[Panel]]]:
    """Varies one observation at a time over the range that it had, starting from a few moments of the episodes."""
    own = traces[0].spaces
    conversion, seen = Conversion(agent.manifest.env, agent.code, own), np.vstack([t.observations[:-1] for t in traces])
    moments = seen[((np.arange(_MOMENTS) + 0.37) / _MOMENTS * len(seen)).astype(int)]  # at unlike points of episodes
    masks = np.ones(size, bool) if (size := agent.mask_size(None)) else None
    steps = _STEPS_TO_SETTLE if agent.policy.is_recurrent else agent.manifest.env.frame_stack

    def action_for(row: np.ndarray) -> np.ndarray:
        agent.reset()
        return conversion.through(row, lambda each: [agent.act(each, action_masks=masks) for _ in range(steps)][-1])

    observations, actions = column_names(traces[0], agent.manifest.env)
    curves, is_whole = {}, signals.bounds_of(own[0])[2]
    for at in (at for at in range(min(len(observations), MOST_PANELS)) if np.ptp(seen[:, at]) > 0):
        values = np.linspace(seen[:, at].min(), seen[:, at].max(), _POINTS)
        values = np.unique(values.round()) if is_whole[at] else values
        varied = np.where(np.arange(seen.shape[1]) == at, values[:, None], moments[:, None])
        curves[observations[at]] = values, np.apply_along_axis(action_for, -1, varied)
    for at, action in enumerate(actions[:_ACTIONS_VARIED] if curves else ()):
        every = np.concatenate([taken[..., at].ravel() for _, taken in curves.values()])
        by_input = {name: [(0, np.c_[x, y[:, at]]) for y in taken] for name, (x, taken) in curves.items()}
        yield action, [panel(name, "", lines, covers=(every.min(), every.max())) for name, lines in by_input.items()]
