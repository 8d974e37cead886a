"""A selection's tables as text, for the terminal and the report alike."""

from pipeline.records import ConfigScore, Selection, TaskSelection
from pipeline.selection.verdict import number, span

Rows = tuple[list[str], list[list[str]]]  # the header, and the rows


def leaderboard(task: TaskSelection) -> Rows:
    header = ["#", "config", "mean", "95% interval", "each seed", "steps", "vs #1"]
    return header, [
        [
            str(rank),
            config.label,
            number(config.mean),
            span(config.interval),
            " ".join([*map(number, config.scores), *(["failed"] * len(config.failed_seeds))]),
            f"{config.total_timesteps:,}",
            "" if rank == 1 else _standing(config),
        ]
        for rank, config in enumerate(task.configs, 1)
    ]


def checkpoints(task: TaskSelection, most: int) -> Rows:
    header = [f"the best {min(most, len(task.candidates))} of {len(task.candidates):,} checkpoints"]
    return [*header, "validation mean", "episodes"], [
        [candidate.source, number(candidate.validation_mean), str(candidate.episodes)]
        for candidate in task.candidates[:most]
    ]


def across_tasks(selection: Selection) -> Rows:
    header = ["#", "config", "IQM (random 0, best run 1)", "95% interval"]
    return header, [
        [str(rank), aggregate.label, f"{aggregate.iqm:.3f}", span(aggregate.interval)]
        for rank, aggregate in enumerate(selection.across_tasks, 1)
    ]


def _standing(config: ConfigScore) -> str:
    word = {True: "tied", False: "behind", None: "untested"}[config.tied_with_leader]
    return word if config.p_value is None else f"{word}, p={config.p_value:.2g}"
