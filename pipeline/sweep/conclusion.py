"""What follows a selection, whether of a sweep or of stored agents."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from pipeline.console import summary
from pipeline.console.terminal import Terminal
from pipeline.records import REPLACED, REPORT, Selection
from pipeline.selection import changes
from pipeline.selection.entries import RunEntry
from pipeline.selection.leaderboard import LEADERBOARD, write_leaderboard
from pipeline.storage import store
from pipeline.storage.store import shown


def conclude(selection: Selection, entries: Sequence[RunEntry], folder: Path, terminal: Terminal) -> Selection:
    """Saves and shows the selection. An earlier one that it replaces is kept, and the terminal says what changed."""
    from pipeline.report.page import write_report  # Matplotlib is imported while the jobs run

    earlier = Selection.find_intact(folder)
    differences = list(changes.described(earlier, selection)) if earlier else []
    if earlier and differences:
        differences.append(f"The earlier result is kept in {shown(_keep(earlier, folder))}.")
    _save(selection, entries, folder)
    summary.show_selection(selection, folder, terminal)
    for sentence in differences:
        terminal.say(sentence, "yellow")
    write_report([folder], folder / REPORT)
    return selection


def _keep(earlier: Selection, folder: Path) -> Path:
    """Copies the selection with its winners to the next number under `replaced/`, and returns that folder."""
    last = max((int(each.name) for each in folder.glob(f"{REPLACED}/*") if each.name.isdecimal()), default=0)
    if Selection.find_intact(place := folder / REPLACED / str(last)) == earlier:  # a killed command has copied it
        return place
    with store.staged(place := place.with_name(str(last + 1))) as draft:
        draft.mkdir()
        for path in (Selection.file(folder), folder / LEADERBOARD, folder / REPORT, folder / "best"):
            if path.exists():
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, draft / path.name)
    return place


def _save(selection: Selection, entries: Sequence[RunEntry], folder: Path) -> None:
    """`selection.json` comes last, so that it never names a winner that is not there."""
    folders = {candidate.source: candidate.folder for entry in entries for candidate in entry.candidates}
    for task in selection.tasks:
        store.copy_folder(folders[task.best.source], folder / task.best.agent)
    write_leaderboard(selection, folder)
    selection.write(folder)
    for stale in set(folder.glob("best/*")) - {folder / task.best.agent for task in selection.tasks}:
        shutil.rmtree(stale)
