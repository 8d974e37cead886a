"""What follows a selection, whether of a sweep or of stored agents."""

from collections.abc import Sequence
from pathlib import Path

from pipeline.console import summary
from pipeline.console.terminal import Terminal, command_line
from pipeline.records import Selection
from pipeline.report.page import REPORT, write_report
from pipeline.search.outcome import BEST
from pipeline.selection.entries import RunEntry
from pipeline.selection.select import save_selection
from pipeline.spec import SweepSpec
from pipeline.store import shown
from pipeline.tracking.location import sqlite_uri, without_password


def conclude(selection: Selection, entries: Sequence[RunEntry], folder: Path, terminal: Terminal) -> Selection:
    save_selection(selection, entries, folder)
    summary.show_selection(selection, folder, terminal)
    write_report([folder], folder / REPORT)
    return selection


def show_next_steps(
    sweep: SweepSpec, folder: Path, selection: Selection, messages: Sequence[str], terminal: Terminal
) -> None:
    for line in messages:
        terminal.say(line)
    terminal.say(f"Report: {shown(folder / REPORT)}")
    commands = [["ui", *_store_words(sweep)]]
    if (folder / BEST).exists():
        commands.append([f"experiment={shown(folder / BEST)}"])
    for task in selection.tasks[:1]:
        agent = shown(folder if len(selection.tasks) == 1 else folder / task.best.agent)
        commands.append(["play", agent, *(["--against", "human"] if task.games else ["--video", "winner.gif"])])
        commands.append(["export", agent, "--format", "onnx" if task.games else "sb3", "--out", "winner"])
    terminal.say()
    terminal.say("Next:", "bold")
    for words in commands:
        terminal.say(f"  {command_line(words)}")


def _store_words(sweep: SweepSpec) -> list[str]:
    """The settings that lead another command to this sweep's store."""
    if (uri := sweep.tracking.uri) and uri != sqlite_uri(sweep.root / "mlflow.db"):
        return [f"tracking.uri={without_password(uri)}"]
    return [] if sweep.output_dir == SweepSpec().output_dir else [f"output_dir={sweep.output_dir}"]
