"""Turns traces into the panels that the report and `trace` draw, and traces the winner's telling episodes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pipeline.agent.manifest import read_manifest
from pipeline.evaluation.limits import mean_overshoot
from pipeline.evaluation.score_cache import Candidate, Request, ScoreCache
from pipeline.evaluation.traces import Trace
from pipeline.records import EpisodePlot, Panel
from pipeline.selection.baselines import Played, baseline_request
from pipeline.selection.wording.numbers import number
from pipeline.spec import EnvSpec, EvalSpec, SweepSpec

AGENT = "agent"
PLOTTED_EPISODES = 2
MOST_PANELS = 60  # of observations, of actions, and of the values of info
_BINS, _BOX = 150, 1000
_LARGEST = 1e100  # a larger value is a sentinel, and is left out as NaN is
_Curves = Sequence[tuple[int, np.ndarray]]


def panel(name: str, kind: str, curves: _Curves, limits: Sequence[float] = (), covers: Sequence[float] = ()) -> Panel:
    """Each curve has its player's number, and a row of x and y for each point. The y axis also has `covers`."""
    finite = [(player, own[(abs(own) < _LARGEST).all(axis=1)]) for player, own in curves]
    points = np.vstack([own for _, own in finite])
    (first, last), values = (points[:, 0].min(), points[:, 0].max()), np.append(points[:, 1], [*limits, *covers])
    low, high = values.min(), values.max()
    low, high = (low, high) if high - low > 1e-9 * abs(high) else (low - (abs(low) or 1), high + (abs(low) or 1))

    def text(own: np.ndarray) -> str:
        scaled = _BOX * (_thinned(own) - [first, high]) / [last - first or 1, low - high]
        return " ".join(map(str, np.vstack([scaled[:1], scaled]).round().astype(int).ravel()))

    lines = tuple((player, text(own)) for player, own in finite if len(own))
    return Panel(name=name, kind=kind, x=(first, last), y=(low, high), limits=tuple(limits), lines=lines)


def _thinned(points: np.ndarray) -> np.ndarray:
    """Keeps the lowest and the highest point of each stretch, so that no spike is lost."""
    if len(points) <= 2 * _BINS:
        return points
    stretches = np.array_split(np.arange(len(points)), _BINS)
    return points[np.unique([own[f(points[own, 1])] for own in stretches for f in (np.argmin, np.argmax)])]


def column_names(trace: Trace, env: EnvSpec) -> tuple[list[str], list[str]]:
    def names(given: Sequence[str], stem: str, count: int) -> list[str]:
        return list(given) if len(given) == count else [f"{stem}_{index}" for index in range(count)]

    widths = trace.observations.shape[1], trace.actions.shape[1]
    return names(env.observation_names, "observation", widths[0]), names(env.action_names, "action", widths[1])


def episode_plot(title: str, traces: Mapping[str, Trace], env: EnvSpec, settings: EvalSpec) -> EpisodePlot:
    """`traces` has the agent's first. The values that have limits are drawn first."""
    players, (observations, actions) = list(traces.values()), column_names(traces[AGENT], env)

    def drawn(name: str, kind: str, series: Sequence[np.ndarray], first: int = 0) -> Iterator[Panel]:
        curves = [(at, np.column_stack([first + np.arange(len(own)), own])) for at, own in enumerate(series)]
        limit = settings.constraints.get(name) if kind == "info" else None
        if limit and limit.reduce == "sum":
            name, curves = f"{name}, summed", [(at, np.c_[own[:, 0], np.nancumsum(own[:, 1])]) for at, own in curves]
        kind = f"info, with a limit on its {limit.reduce}" if limit else kind
        if any((abs(own[:, 1]) < _LARGEST).any() for _, own in curves):
            yield panel(name, kind, curves, limits=[bound for _, bound in limit.bounds] if limit else ())

    def infos(keys: Sequence[str]) -> Iterator[Panel]:
        for key in keys[:MOST_PANELS]:
            yield from drawn(key, "info", [each.infos.get(key, np.empty(0)) for each in players], first=1)

    def columns(names: Sequence[str], kind: str) -> Iterator[Panel]:
        for at, name in enumerate(names[:MOST_PANELS]):
            yield from drawn(name, kind, [getattr(each, f"{kind}s")[:, at] for each in players])

    panels = (
        *infos(list(settings.constraints)),
        *columns(actions, "action"),
        *drawn("reward", "", [each.rewards for each in players], first=1),
        *columns(observations, "observation"),
        *infos([key for key in players[0].infos if key not in settings.constraints]),
    )
    return EpisodePlot(title=title, scores={name: each.score for name, each in traces.items()}, panels=panels)


def episode_title(settings: EvalSpec, number: int) -> str:
    options = ", ".join(f"{key}={value}" for key, value in (settings.scenario("test", number) or {}).items())
    return f"test episode {number + 1}" + f" ({options:.200})" * bool(options)


def player_name(baseline: str) -> str:
    return f"{baseline}_baseline" if baseline.casefold() == AGENT else baseline


def typical_and_worst(winner: Candidate, played: Played, cache: ScoreCache, sweep: SweepSpec) -> Iterator[EpisodePlot]:
    """Plays those two test episodes again, with each baseline. A sequential env would have to play all before them."""
    settings, tested = cache.task.eval, cache.results(winner, "test")
    if settings.is_sequential or tested[0].returns:
        return
    by_score = sorted(range(len(tested)), key=lambda at: settings.sign * tested[at].score)
    worst = max(by_score, key=lambda at: mean_overshoot(tested[at].info, settings.constraints))
    reason = ", by its limits," * bool(mean_overshoot(tested[worst].info, settings.constraints))
    titles = {by_score[len(tested) // 2]: "A typical episode is", worst: f"The worst episode{reason} is"}
    requests: dict[tuple[int, str], Request] = {}
    for at in titles:
        own = requests[at, AGENT] = Request(winner, cache.task, "test", range(at, at + 1), is_traced=True)
        requests |= {(at, player_name(name)): baseline_request(settings.baselines[name], own, sweep) for name in played}
    answers: list[Any] = [pair for pair in cache.evaluate(list(requests.values())) if isinstance(pair[1], list)]
    for at, title in titles.items():
        wanted = {who: own for (episode, who), own in requests.items() if episode == at}
        traces = {who: answer[0] for who, own in wanted.items() for request, answer in answers if request == own}
        if AGENT in traces:
            is_same = np.isclose(traces[AGENT].score, tested[at].score, rtol=1e-4)
            remark = "" if is_same else f". It scored {number(tested[at].score)} in the test, and has not repeated that"
            heading = f"{title} {episode_title(settings, at)}{remark}"
            yield episode_plot(heading, traces, read_manifest(winner.folder)[0].env, settings)
