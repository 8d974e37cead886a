"""Finds the agents that the sweeps in an output folder name."""

from collections.abc import Iterator
from pathlib import Path

from pipeline.records import Selection, SweepRecord


def references_in(root: Path) -> Iterator[str]:
    """Yields the baselines and the opponents of every sweep in `root`."""
    for folder in (file.parent for file in root.glob("*/sweep.json")):
        record = SweepRecord.find_intact(folder)
        settings = [each for own in record.jobs.values() for each in own] if record else []
        selection = Selection.find_intact(folder)
        for each in (*settings, *(task.eval for task in (selection.tasks if selection else ()))):
            yield from (*each.baselines.values(), *each.opponents.values())
