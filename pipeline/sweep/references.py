"""Finds the agents that the sweeps in an output folder name."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pipeline.errors import DamagedFile
from pipeline.records import Job, Selection, SweepRecord


def references_in(root: Path) -> Iterator[str]:
    """Yields the baselines, the opponents and the teachers of every sweep in `root`."""
    for folder in (file.parent for file in root.glob("*/sweep.json")):
        record = SweepRecord.find_intact(folder)
        settings = [each for own in record.jobs.values() for each in own] if record else []
        selection = Selection.find_intact(folder)
        for each in (*settings, *(task.eval for task in (selection.tasks if selection else ()))):
            yield from (*each.baselines.values(), *each.opponents.values())
        by_config = {file.parent.name.rpartition("-seed")[0]: file.parent for file in folder.glob("*/*/config.yaml")}
        for job in map(Job, by_config.values()):
            with suppress(DamagedFile):
                yield from filter(None, [job.spec.train.demonstrations])
