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
    rows = [[each.source, number(each.validation_mean), str(each.episodes)] for each in task.candidates[:most]]
    return [*header, "validation mean", "episodes"], rows


def across_tasks(selection: Selection) -> Rows:
    header = ["#", "config", "IQM (random 0, best run 1)", "95% interval"]
    ranked = enumerate(selection.across_tasks, 1)
    return header, [[str(rank), each.label, f"{each.iqm:.3f}", span(each.interval)] for rank, each in ranked]


def _standing(config: ConfigScore) -> str:
    word = {True: "tied", False: "behind", None: "untested"}[config.tied_with_leader]
    return word if config.p_value is None else f"{word}, p={config.p_value:.2g}"
