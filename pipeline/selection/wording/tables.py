"""A selection's tables as text, and the sentences that explain their columns, for the terminal and the report alike."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pipeline.records import BaselineScore, ConfigScore, OpponentScore, ScenarioScore, Selection, TaskSelection
from pipeline.selection.statistics.sequential import alpha_per_look
from pipeline.selection.wording.labels import value_text
from pipeline.selection.wording.verdict import counted, number, percent, span

Rows = tuple[list[str], list[list[str]]]  # the header, and the rows
ACROSS_TASKS_LEGEND = (
    "On each env, scores are scaled so that random play is 0 and the best run is 1. The overall score is the mean "
    "of the middle half of a config's scaled scores, which is known as the interquartile mean (IQM)."
)
TOURNAMENT_LEGEND = (
    "The ratings average 0, and a lead of 400 means odds of ten to one. A percentage is the row's share of the points "
    "against that rival: a draw is a half, and a smaller win counts for less where the stakes vary."
)
_SAME_LENGTH = 0.95  # a rollout may end a little after the budget, which is not worth a column


class _Column(NamedTuple):
    name: str
    cells: Sequence[str]
    meaning: str = ""  # the rest of a sentence that starts with the name


def _rows(columns: Sequence[_Column]) -> Rows:
    shown = [column for column in columns if any(column.cells)]
    return [column.name for column in shown], [list(row) for row in zip(*(c.cells for c in shown), strict=True)]


def leaderboard(task: TaskSelection) -> Rows:
    """Returns a row for each config, best first, without the columns that would say nothing."""
    return _rows(list(_leaderboard(task)))


def leaderboard_legend(task: TaskSelection) -> list[str]:
    """Returns a sentence for each column of the leaderboard whose name does not explain it."""
    return [f'"{each.name}" {each.meaning}.' for each in _leaderboard(task) if each.meaning and any(each.cells)]


def _leaderboard(task: TaskSelection) -> Iterator[_Column]:
    configs, (leader, *rivals) = task.configs, task.configs
    yield _Column("#", [str(rank) for rank, _ in enumerate(configs, 1)] if rivals else [])
    yield _Column("config", [c.label for c in configs])
    yield _Column(
        "test score",
        [number(c.mean) for c in configs],
        "is the mean of a config's seeds (its training runs), on episodes that were not used to choose an agent",
    )
    level = 100 * (1 - alpha_per_look(task.compare.max_seeds))
    yield _Column(f"{level:.3g}% interval", [span(c.interval) for c in configs], "is where the true mean probably lies")
    yield _Column("vs #1", ["", *(_standing(c, leader) for c in rivals)])
    p_values = ["" if c.p_value is None else f"{c.p_value:.2g}" for c in configs]
    yield _Column("p", p_values, "is how often luck alone would give a gap to #1 as large as this one")
    if any(len(c.seeds) + len(c.failed_seeds) > 1 for c in configs):
        yield _Column("each seed", [_each_seed(c) for c in configs])
    steps = [c.timesteps or c.total_timesteps for c in configs]
    if min(steps) < _SAME_LENGTH * max(c.total_timesteps for c in configs):
        yield _Column("steps trained", [f"{each:,}" for each in steps])
    if len({c.curve_mean for c in configs}) > 1:
        curve_means = ["" if c.curve_mean is None else number(c.curve_mean) for c in configs]
        yield _Column(
            "training average", curve_means, "is the score averaged over training, so it favours quick learners"
        )
    if task.threshold is not None and len({c.steps_to_reach for c in configs}) > 1:
        yield _Column(
            f"steps to {number(task.threshold)}",
            ["not always" if c.steps_to_reach is None else f"{c.steps_to_reach:,}" for c in configs],
            "is how long a seed trained, on average, before it first reached that score",
        )


def _standing(config: ConfigScore, leader: ConfigScore) -> str:
    if config.mean == leader.mean:
        return "tied"
    if config.within_margin:
        return "within the margin"
    return {True: "no clear difference", False: "clearly worse", None: "too few seeds"}[config.tied_with_leader]


def _each_seed(config: ConfigScore) -> str:
    cells = [*zip(config.seeds, map(number, config.scores), strict=True), *((s, "failed") for s in config.failed_seeds)]
    return ", ".join(text for _, text in sorted(cells, key=lambda cell: (cell[0] is None, cell[0])))


def checkpoints(task: TaskSelection, most: int) -> Rows:
    header = [f"the best {min(most, len(task.candidates))} of {len(task.candidates):,} checkpoints"]
    rows = [[each.source, number(each.validation_mean), str(each.episodes)] for each in task.candidates[:most]]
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

    def share(each: OpponentScore, outcome: str) -> str:
        return f"{percent(each.shares[outcome])} ({' to '.join(map(percent, each.intervals[outcome]))})"

    outcomes = "wins", "draws", "losses"
    rows = [
        [
            each.name,
            f"{each.games:,}",
            *(share(each, o) for o in outcomes),
            number(each.mean_return),
            span(each.return_interval),
        ]
        for each in task.games
    ]
    return ["opponent", "test games", "wins (95% interval)", "draws", "losses", "mean score", "95% interval"], rows


def baselines(task: TaskSelection) -> Rows:
    """Returns a row for the best agent and one for each baseline, or no rows if there is no baseline."""
    others, players = task.baselines, (task.best, *task.baselines)
    keys = dict.fromkeys(key for each in players for key in each.test_info)
    columns = [
        _Column("played by", ["the best agent", *(each.name for each in others)]),
        _Column("test score", [number(each.test_mean) for each in players]),
        _Column("the agent is", ["", *map(outcome, others)]),
        _Column("the agent wins", ["", *(wins(task, each.name) for each in others)]),
        _Column("agent minus baseline", ["", *(number(each.difference) for each in others)]),
        _Column("95% interval", ["", *(span(each.interval) for each in others)]),
        *(_Column(f"mean {key}", [_mean_of(key, each.test_info) for each in players]) for key in keys),
    ]
    return _rows(columns if others else [])


def _mean_of(key: str, means: Mapping[str, float]) -> str:
    return number(means[key]) if key in means else ""


def outcome(baseline: BaselineScore) -> str:
    """Returns the words that complete "the agent is"."""
    return "not clearly different" if baseline.outcome == "tied" and baseline.difference else baseline.outcome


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
    blanks = [""] * (len(labels) - len(ranked))
    columns = [
        _Column("#", [*(str(rank) for rank, _ in enumerate(ranked, 1)), *blanks]),
        _Column("config", list(labels)),
        _Column("overall score", [f"{ranked[label].iqm:.3f}" if label in ranked else "none" for label in labels]),
        _Column("95% interval", [*(span(each.interval) for each in ranked.values()), *blanks]),
        _Column("failed seeds", [_failed_seeds(label, selection) for label in labels]),
    ]
    return _rows(columns)


def _failed_seeds(label: str, selection: Selection) -> str:
    """Counts a config's failed seeds on all envs. A task's ranking lacks a config whose seeds all failed there."""
    own = [config for task in selection.tasks for config in task.configs if config.label == label]
    jobs = {each.source for each in selection.failed if (each.label or "").rpartition(" seed=")[0] == label}
    jobs = {source for source in jobs if "/checkpoints/" not in source}
    failed = max(len(jobs), sum(len(config.failed_seeds) for config in own))
    return f"{failed} of {failed + sum(len(config.seeds) for config in own)}"
