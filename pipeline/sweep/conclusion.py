"""What follows a selection, whether of a sweep or of stored agents."""

from collections.abc import Sequence
from pathlib import Path

from rich.filesize import decimal

from pipeline.console import summary
from pipeline.console.terminal import Terminal, command_line
from pipeline.records import Job, Selection
from pipeline.report.page import REPORT, write_report
from pipeline.search.outcome import BEST
from pipeline.selection.entries import RunEntry
from pipeline.selection.select import save_selection
from pipeline.store import shown
from pipeline.sweep.listing import size_of

_BYTES_TO_MENTION = 10**8


def conclude(selection: Selection, entries: Sequence[RunEntry], folder: Path, terminal: Terminal) -> Selection:
    save_selection(selection, entries, folder)
    summary.show_selection(selection, folder, terminal)
    write_report([folder], folder / REPORT)
    return selection


def show_next_steps(folder: Path, selection: Selection, messages: Sequence[str], terminal: Terminal) -> None:
    for line in messages:
        terminal.say(line)
    if (size := sum(size_of(Job(each).final_state_file) for each in folder.glob("jobs/*"))) > _BYTES_TO_MENTION:
        terminal.say(f"The jobs' last states, for extend, take {decimal(size)}. clean frees that.", "dim")
    terminal.say(f"Report: {shown(folder / REPORT)}")
    commands = [["ui", shown(folder)]]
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
