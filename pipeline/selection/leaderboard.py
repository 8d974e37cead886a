"""`leaderboard.csv`: a row for each config on each task."""

import csv
import io
from pathlib import Path
from typing import Any

from pipeline.records import Selection
from pipeline.storage import store

LEADERBOARD = "leaderboard.csv"
_COLUMNS = (
    *("task", "rank", "label", "mean", "interval_low", "interval_high", "tied_with_leader", "p_value"),
    *("seeds", "scores", "failed_seeds", "total_timesteps", "timesteps", "curve_mean", "final_mean", "steps_to_reach"),
    *("breaks_limits", "vs_baseline", "vs_baseline_low", "vs_baseline_high", "vs_baseline_p_value"),
)


def write_leaderboard(selection: Selection, folder: Path) -> None:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(_COLUMNS)
    for task in selection.tasks:
        for rank, config in enumerate(task.configs, 1):
            low, high = config.interval or (None, None)
            row = config.plain() | {"task": task.name, "rank": rank, "interval_low": low, "interval_high": high}
            if gap := config.against_baseline:
                row |= zip(_COLUMNS[-4:], (gap.difference, *(gap.interval or (None, None)), gap.p_value), strict=True)
            writer.writerow([as_cell(row.get(column)) for column in _COLUMNS])
    store.write_text(folder / LEADERBOARD, text.getvalue())


def as_cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value
