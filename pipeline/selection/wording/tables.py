"""A selection's tables as text, for the terminal and the report alike."""

from collections.abc import Iterator, Mapping

from pipeline.records import ConfigScore, OpponentScore, ScenarioScore, Selection, TaskSelection
from pipeline.selection.statistics.sequential import alpha_per_look
from pipeline.selection.wording.labels import value_text
from pipeline.selection.wording.verdict import number, percent, span

Rows = tuple[list[str], list[list[str]]]  # the header, and the rows


def leaderboard(task: TaskSelection) -> Rows:
    level = 100 * (1 - alpha_per_look(task.compare.max_seeds))
    reach = "" if task.threshold is None else f"steps to {number(task.threshold)}"
    header = ["#", "config", "mean", f"{level:g}% interval", "each seed", "steps", "curve mean", reach, "vs #1"]
    return header, [
        [
            str(rank),
            config.label,
            number(config.mean),
            span(config.interval),
            _each_seed(config),
            f"{config.timesteps or config.total_timesteps:,}",
            "" if config.curve_mean is None else number(config.curve_mean),
            "" if config.steps_to_reach is None else f"{config.steps_to_reach:,}",
            "" if rank == 1 else _standing(config),
        ]
        for rank, config in enumerate(task.configs, 1)
    ]


def _each_seed(config: ConfigScore) -> str:
    cells = [*zip(config.seeds, map(number, config.scores), strict=True), *((s, "failed") for s in config.failed_seeds)]
    return " ".join(text for _, text in sorted(cells, key=lambda cell: (cell[0] is None, cell[0])))


def checkpoints(task: TaskSelection, most: int) -> Rows:
    header = [f"the best {min(most, len(task.candidates))} of {len(task.candidates):,} checkpoints"]
    rows = [[each.source, number(each.validation_mean), str(each.episodes)] for each in task.candidates[:most]]
    return [*header, "validation mean", "episodes"], rows


def tournament(task: TaskSelection) -> Rows:
    """With each finalist's share of the points against each other."""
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
    return ["#", "finalist", "rating", "95% interval", *(f"vs #{rank + 1}" for rank in range(len(finalists)))], rows


def games(task: TaskSelection) -> Rows:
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
    return ["opponent", "test games", *outcomes, "mean return", "95% interval"], rows


def baselines(task: TaskSelection) -> Rows:
    keys = [key for key in task.best.test_info if any(key in each.test_info for each in task.baselines)]

    def info(means: Mapping[str, float]) -> list[str]:
        return [number(means[key]) if key in means else "" for key in keys]

    rows = [
        [
            each.name,
            number(each.test_mean),
            number(each.difference),
            span(each.interval),
            each.outcome,
            *info(each.test_info),
        ]
        for each in task.baselines
    ]
    own = ["the best agent", number(task.best.test_mean), "", "", "", *info(task.best.test_info)]
    return ["player", "test mean", "agent less baseline", "paired 95% interval", "the agent is", *keys], rows and [
        own,
        *rows,
    ]


def hardest_scenarios(task: TaskSelection, most: int) -> Iterator[tuple[str, Rows]]:
    """With titles: where the winner loses most to each baseline or, if there is none, where it scores worst."""
    sign = task.eval.sign
    for name in (each.name for each in task.baselines):
        gaps = sorted((sign * (each.score - each.baselines[name]), each.number, each) for each in task.scenarios)
        lost = [each for gap, _, each in gaps if gap < 0]
        rows = [
            [_named(s), *map(number, (s.score, s.baselines[name], s.score - s.baselines[name]))] for s in lost[:most]
        ]
        if rows:
            title = f"Where it loses most to {name} (it loses {len(lost):,} of {len(gaps):,})"
            yield title, (["test scenario", "the best agent", name, "difference"], rows)
    if task.scenarios and not task.baselines:
        worst = sorted(task.scenarios, key=lambda each: sign * each.score)[:most]
        yield "Where it scores worst", (["test scenario", "score"], [[_named(s), number(s.score)] for s in worst])


def _named(scenario: ScenarioScore) -> str:
    options = ", ".join(f"{key}={value_text(value)}" for key, value in (scenario.options or {}).items())
    return options or f"episode {scenario.number}"


def across_tasks(selection: Selection) -> Rows:
    header = ["#", "config", "IQM (random 0, best run 1)", "95% interval"]
    ranked = enumerate(selection.across_tasks, 1)
    return header, [[str(rank), each.label, f"{each.iqm:.3f}", span(each.interval)] for rank, each in ranked]


def _standing(config: ConfigScore) -> str:
    word = {True: "tied", False: "behind", None: "untested"}[config.tied_with_leader]
    word = "within margin" if config.within_margin else word
    return word if config.p_value is None else f"{word}, p={config.p_value:.2g}"
