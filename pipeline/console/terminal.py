"""Prints for people. Users' text is never read as markup, and a closed pipe does not end a sweep."""

import os
import re
import shlex
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rich import box
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PIPE_WIDTH = 200
SECONDS_BETWEEN_LINES = 10

Evaluate = Callable[[Any], Iterable[Any]]


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """As with `| head`. What is still buffered must go somewhere, or Python complains as it exits."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class Terminal:
    def __init__(self, quiet: bool = False) -> None:
        self.console = _Console(quiet=quiet, markup=False, emoji=False, highlight=False)
        self.is_live = not quiet and (self.console.is_interactive or self.console.is_jupyter)
        if not self.is_live:
            self.console.width = _PIPE_WIDTH

    def say(self, message: str = "", style: str = "") -> None:
        """One paragraph, left for the terminal to wrap, so that paths and commands can be copied."""
        with suppress(OSError):  # the terminal has hung up
            self.console.print(self.text(message, style), soft_wrap=True)

    def warn(self, message: str) -> None:
        self.say(f"Warning: {message}", "yellow")

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        columns = (Column(name, overflow="fold") for name in header)
        table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for row in rows:
            table.add_row(*map(self.text, row))
        with suppress(OSError):
            self.console.print(table)

    def columns(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """A line for each row however long, for `grep`. Rich's tables fold, and take a millisecond for each row."""
        widths = [max(map(cell_len, column)) for column in zip(header, *rows, strict=True)]
        lines = ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in (header, *rows)]
        self.say(lines[0], "bold")
        self.say("\n".join(lines[1:]))

    @contextmanager
    def busy(self, message: str) -> Iterator[Callable[[str], None]]:
        """Shows that work is going on, and yields a way to reword that. In a pipe, only slow work shows."""
        if self.is_live:
            with self.console.status(message) as status:
                yield status.update
            return
        latest, done = [message], threading.Event()

        def repeat() -> None:
            while not done.wait(SECONDS_BETWEEN_LINES):
                self.say(latest[0])

        threading.Thread(target=repeat, daemon=True).start()
        try:
            yield lambda message: latest.__setitem__(0, message)
        finally:
            done.set()

    @contextmanager
    def counting(self, play: Evaluate) -> Iterator[Evaluate]:
        """`play`, with a running count of its episodes."""
        played = 0

        def counted(requests: Any) -> Iterator[Any]:
            nonlocal played
            for request, answer in play(requests):
                played += len(request.episodes)
                reword(f"Selecting: {played:,} episodes played")
                yield request, answer

        with self.busy("Selecting") as reword:
            yield counted

    def text(self, message: str, style: str = "") -> Text:
        encoding = self.console.encoding
        printable = _CONTROL.sub("?", message).encode(encoding, "backslashreplace").decode(encoding)
        return Text(printable, style)


def _python() -> str:
    """This interpreter, as the user would type it here."""
    found, running = shutil.which("python"), Path(sys.executable)
    if found and Path(found).parent == running.parent:
        return "python"
    return str(running.relative_to(Path.cwd()) if running.is_relative_to(Path.cwd()) else running)


def command_line(words: Sequence[str]) -> str:
    return shlex.join([_python(), "-m", "pipeline", *words])
