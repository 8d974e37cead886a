"""A selection's tables as text, and the sentences that explain their columns, for the terminal and the report alike."""

import re
from collections.abc import Iterator, Mapping, Sequence

from pipeline.evaluation.limits import PREFIX, limit_key
from pipeline.records import (
    BaselineScore,
    Best,
    ConfigScore,
    Effect,
    Gap,
    ScenarioScore,
    Selection,
    TaskSelection,
    baseline_of,
)
from pipeline.selection.statistics.sequential import alpha_per_look
from pipeline.selection.wording.labels import value_text
from pipeline.selection.wording.numbers import counted, number, percent, signed, span
from pipeline.selection.wording.suite import scale

Rows = tuple[list[str], list[list[str]]]  # the header, and the rows
EFFECTS_LEGEND = (
    "An effect is the score with the value minus the score with the other value, on average over the settings of the "
    "other keys. The intervals hold together at 95%."
)
TOURNAMENT_LEGEND = (
    "The ratings average 0, and a lead of 400 means odds of ten to one. A percentage is the row's share of the points "
    "against that rival: a draw is a half, and a smaller win counts for less where the stakes vary."
)
FINDINGS = {
    "better": "clearly better",
    "worse": "clearly worse",
    "tied": "no clear difference",
    "untested": "not tested",
}
_MEANINGS = {  # by a pattern for the name of a leaderboard's column
    "test score": "is the mean of a config's seeds (its training runs), each at its {checkpoint} saved agent, "
    "on new episodes",
    "scaled score": "is the test score on the scale of eval.reference",
    ".* interval": "is where the config's true mean probably lies. With few seeds it can reach past any possible score",
    "p": "is how often luck alone would give so large a gap to {other}. A gap is clear if p is below 0.05",
    "checkpoint average": "is the mean score of all the agents saved in training, so it favours quick, steady learners",
    "steps to .*": "is how long the seeds trained, on average, until they first reached that score. Unless you set "
    "train.stop_at, it is a mark just below the best config's peak",
}


def _rows(columns: Mapping[str, list[str]]) -> Rows:
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    return list(shown), [list(row) for row in zip(*shown.values(), strict=True)]


def leaderboard(task: TaskSelection) -> Rows:
    """Returns a row for each config, best first, without the columns that would say nothing."""
    configs, level = task.configs, 100 * (1 - alpha_per_look(task.compare.max_seeds))
    columns = {
        "#": [str(rank) for rank, _ in enumerate(configs, 1) if len(configs) > 1],
        "config": [c.label for c in configs],
        "test score": [number(c.mean) for c in configs],
        f"{level:g}% interval": [span(c.interval) if len(set(c.interval or ())) > 1 else "" for c in configs],
    }
    for key in task.eval.constraints:
        columns[key] = [number(c.test_info[limit_key(key)]) for c in configs]
        columns["limits"] = ["broken" if c.breaks_limits else "kept" for c in configs]
    if ends := task.eval.reference_for(task.env):
        columns["scaled score"] = [f"{(c.mean - ends[0]) / (ends[1] - ends[0]):.2f}" for c in configs]
    if baseline_of(configs).is_baseline:
        columns |= _gap_columns([c.against_baseline for c in configs], "vs baseline")
    else:
        columns["vs #1"] = ["", *(_standing(c, configs[0]) for c in configs[1:])]
        columns["p"] = ["" if c.p_value is None else f"{c.p_value:.2g}" for c in configs]
    if any(len(c.seeds) + len(c.failed_seeds) > 1 for c in configs):
        columns["each seed"] = [_each_seed(c) for c in configs]
    steps = [c.timesteps or c.total_timesteps for c in configs]
    if min(steps) < 0.95 * max(c.total_timesteps for c in configs):  # budgets differ, or a config stopped early
        columns["steps trained"] = [f"{each:,}" for each in steps]
    if len({c.curve_mean for c in configs}) > 1:
        columns["checkpoint average"] = ["" if c.curve_mean is None else number(c.curve_mean) for c in configs]
    if task.threshold is not None and len(set(reached := [c.steps_to_reach for c in configs])) > 1:
        cells = ["not reached by all" if each is None else f"{each:,}" for each in reached]
        columns[f"steps to {number(task.threshold)}"] = cells
    return _rows(columns)


def leaderboard_legend(task: TaskSelection) -> list[str]:
    """Returns a sentence for each column of the leaderboard whose name does not explain it."""
    header, _ = leaderboard(task)
    words = {"checkpoint": task.eval.checkpoint, "other": "#1" if "vs #1" in header else "the baseline"}
    found = ((name, text) for name in header for pattern, text in _MEANINGS.items() if re.fullmatch(pattern, name))
    return [f'"{name}" {text.format(**words)}.' for name, text in found]


def with_legends(selection: Selection) -> Iterator[tuple[TaskSelection, list[str]]]:
    """Yields each task with the sentences on those columns that no earlier task's leaderboard had."""
    explained = set[str]()
    for task in selection.tasks:
        explained.update(legend := [each for each in leaderboard_legend(task) if each not in explained])
        yield task, legend


def _standing(config: ConfigScore, leader: ConfigScore) -> str:
    if config.breaks_limits:
        return ""
    if config.mean == leader.mean:
        return "tied"
    if config.within_margin:
        return "within the margin"
    return {True: "no clear difference", False: "clearly worse", None: "too few seeds"}[config.tied_with_leader]


def _gap_columns(gaps: Sequence[Gap | None], title: str) -> dict[str, list[str]]:
    return {
        title: [f"{signed(g.difference)} ({span(g.interval)})".removesuffix(" ()") if g else "" for g in gaps],
        "finding": [FINDINGS[g.outcome] if g else "" for g in gaps],
        "p": [f"{g.p_value:.2g}" if g and g.p_value is not None else "" for g in gaps],
    }


def effects(found: Sequence[Effect]) -> Rows:
    columns = {"key": [e.key for e in found], "value": [e.value for e in found], "in place of": [e.base for e in found]}
    return _rows(columns | _gap_columns([each.gap for each in found], "effect (interval)"))


def _each_seed(config: ConfigScore) -> str:
    cells = [*zip(config.seeds, map(number, config.scores), strict=True), *((s, "failed") for s in config.failed_seeds)]
    return ", ".join(text for _, text in sorted(cells, key=lambda cell: (cell[0] is None, cell[0])))


def checkpoints(task: TaskSelection, most: int) -> Rows:
    header = [f"the best {min(most, len(task.candidates))} of {len(task.candidates):,} checkpoints"]
    marks = {False: "", True: " (breaks the limits)"}
    rows = [
        [each.source, number(each.validation_mean) + marks[each.breaks_limits], str(each.episodes)]
        for each in task.candidates[:most]
    ]
    return [*header, "validation score", "episodes"], rows


def tournament(task: TaskSelection) -> Rows:
    """Returns a row for each finalist, with its share of the points against each of the others."""
    finalists = task.tournament.finalists if task.tournament else ()
    rows = [
        [
            str(rank),
            each.label,
            f"{round(each.rating):+}",
            " to ".join(f"{round(end):+}" for end in each.interval),
            *("" if other == rank else f"{share:.0%}" for other, share in enumerate(each.points, 1)),
        ]
        for rank, each in enumerate(finalists, 1)
    ]
    return ["#", "agent", "rating", "95% interval", *(f"vs #{rank + 1}" for rank in range(len(finalists)))], rows


def games(task: TaskSelection) -> Rows:
    """Returns a row for each opponent, with the results of the best agent's test games against it."""
    columns = {"opponent": [g.name for g in task.games]}
    for name, outcome in {"wins (95% interval)": "wins", "draws": "draws", "losses": "losses"}.items():
        spans = (" to ".join(map(percent, g.intervals[outcome])) for g in task.games)
        columns[name] = [f"{percent(g.shares[outcome])} ({ends})" for g, ends in zip(task.games, spans, strict=True)]
    columns["test games"] = [f"{g.games:,}" for g in task.games]
    columns["mean score"] = [number(g.mean_return) for g in task.games]
    return _rows(columns | {"95% interval": [span(g.return_interval) for g in task.games]})


def baselines(task: TaskSelection) -> Rows:
    """Returns a row for the best agent and one for each baseline, with the means of `env.info_keys` for all."""
    players: list[Best | BaselineScore] = [task.best, *task.baselines]
    columns = {
        "played by": ["the best agent", *(each.name for each in task.baselines)],
        "test score": [number(each.test_mean) for each in players],
        "the agent wins": ["", *(wins(task, each.name) for each in task.baselines)],
        "agent minus baseline": ["", *(number(each.difference) for each in task.baselines)],
        "95% interval of that": ["", *(span(each.interval) for each in task.baselines)],
    }
    for key in dict.fromkeys(key for each in players for key in each.test_info):
        name = "training reward (not the score)" if key == "return" else f"mean {key}".replace(f"mean {PREFIX}", "")
        columns[name] = [number(each.test_info[key]) if key in each.test_info else "" for each in players]
    return _rows(columns)


def scenario_noun(task: TaskSelection) -> str:
    """Returns what a test scenario is called. Where the user gave none, each test episode counts as one."""
    return "scenario" if task.eval.scenarios_of("test") else "episode"


def wins(task: TaskSelection, baseline: str) -> str:
    """Returns in how many scenarios the best agent beats the baseline, as in "90 of 92 scenarios"."""
    won = sum(task.eval.sign * (each.score - each.baselines[baseline]) > 0 for each in task.scenarios)
    return f"{won:,} of {counted(len(task.scenarios), scenario_noun(task))}"


def hardest_scenarios(task: TaskSelection, most: int) -> Iterator[tuple[str, Rows]]:
    """Yields a title and a table of where the agent loses most to each baseline, or else of where it scores worst."""
    sign, column = task.eval.sign, f"test {scenario_noun(task)}"
    for name in (each.name for each in task.baselines):
        gaps = sorted((sign * (each.score - each.baselines[name]), each.number, each) for each in task.scenarios)
        lost = [each for gap, _, each in gaps if gap < 0]
        rows = [
            [_named(s), *map(number, (s.score, s.baselines[name], s.score - s.baselines[name]))] for s in lost[:most]
        ]
        if rows:
            title = f"Where the agent loses most to {name} (it wins {wins(task, name)}, and loses {len(lost):,})"
            yield title, ([column, "the best agent", name, "difference"], rows)
    if task.scenarios and not task.baselines:
        worst = sorted(task.scenarios, key=lambda each: sign * each.score)[:most]
        yield "Where the agent scores worst", ([column, "score"], [[_named(s), number(s.score)] for s in worst])


def _named(scenario: ScenarioScore) -> str:
    options = ", ".join(f"{key}={value_text(value)}" for key, value in (scenario.options or {}).items())
    return options or f"episode {scenario.number}"


def across_tasks(selection: Selection) -> Rows:
    """Returns a row for each config of a suite. Those that have no overall score come last, with no rank."""
    ranked = {each.label: each for each in selection.across_tasks}
    labels = dict.fromkeys([*ranked, *(c.label for task in selection.tasks for c in task.configs)] if ranked else [])
    rows = [ranked.get(label) for label in labels]
    columns = {
        "#": [str(rank) if each else "" for rank, each in enumerate(rows, 1)],
        "config": list(labels),
        "overall score": [f"{each.iqm:.2f}" if each else "none" for each in rows],
        "95% interval": ["{:.2f} to {:.2f}".format(*each.interval) if each and each.interval else "" for each in rows],
        **_gap_columns([each.against_baseline if each else None for each in rows], "vs baseline"),
        "limits": ["broken" if each and each.breaks_limits else "" for each in rows],
        "code": [{True: "current", False: "earlier", None: ""}[each.is_current] if each else "" for each in rows],
        "failed seeds": [_failed_seeds(label, selection) for label in labels],
    }
    return _rows(columns)


def across_tasks_legend(selection: Selection) -> str:
    return (
        f"Scores are scaled so that {scale(selection.tasks)}. The overall score is the mean of a config's scaled "
        "scores without their best and worst quarters (the interquartile mean, or IQM), so it hides rare bad runs. A "
        "seed has failed if its run ended with an error; each task's seeds are counted."
    )


def _failed_seeds(label: str, selection: Selection) -> str:
    """Counts a config's failed seeds on all tasks. Where all its seeds failed, only `selection.failed` has them."""
    own = [config for task in selection.tasks for config in task.configs if config.label == label]
    titled = (f for f in selection.failed if re.fullmatch(rf"{re.escape(label)}( id=\S+)? seed=\d+", f.label or ""))
    jobs = {failure.label for failure in titled if "/checkpoints/" not in failure.source}
    failed = max(len(jobs), sum(len(config.failed_seeds) for config in own))
    return f"{failed} of {failed + sum(len(config.seeds) for config in own)}"
