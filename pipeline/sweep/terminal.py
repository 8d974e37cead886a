"""Prints for people. Users' text is never read as markup, and a closed pipe does not end a sweep."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rich.console import Console, RenderableType
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_PIPE_WIDTH = 200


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

    def show(self, renderable: RenderableType) -> None:
        with suppress(OSError):
            self.console.print(renderable)

    def text(self, message: str, style: str = "") -> Text:
        encoding = self.console.encoding
        printable = _CONTROL.sub("?", message).encode(encoding, "backslashreplace").decode(encoding)
        return Text(printable, style)


def python() -> str:
    """This interpreter, as the user would type it here."""
    found, running = shutil.which("python"), Path(sys.executable)
    if found and Path(found).parent == running.parent:
        return "python"
    return str(running.relative_to(Path.cwd()) if running.is_relative_to(Path.cwd()) else running)


def command_line(words: Sequence[str]) -> str:
    return shlex.join([python(), "-m", "pipeline", *words])
