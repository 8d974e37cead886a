"""Errors whose message is meant for the user: they are shown without a traceback of ours."""

import difflib
import errno
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

Warn = Callable[[str], None]


class PipelineError(Exception):
    """The base class of these errors. The message names the cause and, where there is one, the fix."""


class Problem(str):
    """The message for one mistake in the input. `key` names the setting, and `code` says what kind of mistake it is.

    A problem whose code is `this_machine`, such as a lack of memory, may not arise on a cluster's node.
    """

    key: str
    message: str
    code: Literal["invalid", "this_machine"]

    def __new__(cls, key: str, message: str, code: Literal["invalid", "this_machine"] = "invalid") -> "Problem":
        problem = super().__new__(cls, f"{key}: {message}" if key else message)
        problem.key, problem.message, problem.code = key, message, code
        return problem

    def __reduce__(self) -> tuple[type["Problem"], tuple[str, str, str]]:
        return Problem, (self.key, self.message, self.code)


class InputError(PipelineError):
    """Bad input, found before anything was started. `problems` has one entry for each mistake."""

    def __init__(self, *problems: str) -> None:
        super().__init__(*dict.fromkeys(each if isinstance(each, Problem) else Problem("", each) for each in problems))

    @classmethod
    def of(cls, key: str, message: str) -> "InputError":
        return cls(Problem(key, message))

    @property
    def problems(self) -> tuple[Problem, ...]:
        return self.args

    def __str__(self) -> str:
        return "\n".join(self.problems)


@contextmanager
def collecting(problems: list[Problem]) -> Iterator[None]:
    """Catches the block's `InputError` and adds its mistakes to `problems`, so that all are reported together."""
    try:
        yield
    except InputError as error:
        problems += error.problems


def raise_if_any(problems: Sequence[str]) -> None:
    if problems:
        raise InputError(*problems)


@contextmanager
def under_key(key: str) -> Iterator[None]:
    """Attributes the mistakes of any `InputError` that the block raises to the setting `key`."""
    try:
        yield
    except InputError as error:
        raise InputError(*(Problem(key, problem) for problem in error.problems)) from error


class AgentError(PipelineError):
    """A stored agent is damaged, or was given something that does not fit its spaces."""


class DamagedFile(PipelineError):
    """A stored file is missing, or is not as it was written. One from a newer release is not damaged."""


class DamagedAgent(AgentError, DamagedFile):
    """A file in an agent folder is missing, or is not as it was written."""


class RunError(PipelineError):
    """Work that had started could not be completed: an env failed, a network diverged, a process died."""


class MetricError(RunError):
    """An episode gave no usable value for `eval.metric`."""


class NotFinite(RunError):
    """An env gave a NaN or an inf."""


class Stopped(RunError):
    """A job was asked to stop, and has saved what it needs to go on."""


def folded(name: str) -> str:
    """Returns a name without case, hyphens or underscores, so that `QR-DQN`, `qr_dqn` and `qrdqn` all match."""
    return name.casefold().replace("_", "").replace("-", "")


def suggest(word: str, choices: Iterable[str], *, otherwise: str | None = None) -> str:
    """Returns a sentence that suggests the choice nearest to `word`, or else `otherwise`, or else every choice."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if near := difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.7):
        return f"Did you mean {by_folded[near[0]]}?"
    return f"Choose from: {', '.join(sorted(by_folded.values()))}." if otherwise is None else otherwise


def describe(error: BaseException) -> str:
    """Describes an error briefly. Unless it is one of ours, the text names the last line of the user's code in it."""
    if isinstance(error, PipelineError):
        return str(error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{error.strerror}. Free some space, then resume."
    text = f"{type(error).__name__}: {error}".rstrip(": ")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    own = [frame for frame in frames if not is_library_file(Path(frame.filename))]
    return f"{text} ({(own or frames)[-1].filename}, line {(own or frames)[-1].lineno})" if frames else text


def is_library_file(file: Path) -> bool:
    """Returns whether a file belongs to Python, to an installed package or to this one, rather than to the user."""
    homes = (Path(__file__).parent, Path(traceback.__file__).parent)
    return bool({"site-packages", "dist-packages"} & set(file.parts)) or any(map(file.is_relative_to, homes))


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
