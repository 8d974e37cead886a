"""A secret from the environment is stored as its reference, and resolved only by the process that uses it.

A reference is `${secret:NAME}`, or `${oc.env:NAME}` where the name says that it is a secret.
"""

import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from urllib.parse import quote

from pipeline.errors import Problem, raise_if_any

REFERENCE = re.compile(r"\$\{(secret|oc\.env):([^\s{}$:,]+)\}")
_SECRET_NAME = re.compile(
    r"(SECRET|PASSW(OR)?D|PASSPHRASE|CREDENTIALS?|TOKEN|(API|ACCESS|SECRET|PRIVATE|LICEN[CS]E)_?KEY"
    r"|(DB|SQL|PG|USER|ADMIN)_?(PASS|PWD))(_?\d+|_PROD|_DEV|_TEST|_STAGING)?$"
)
_URI_PASSWORD = re.compile(r"://[^/:\s]*:(?!\d+/)(\S+)@|https?://([^/\s]+)@|[?&;](?:password|\w*token)=([^&;\s]+)")
_PASSWORD_OF = "#password"  # after a variable's name: just that part of its URI, which code may have parsed out
_SHORTEST_WITHIN_WORDS = 8  # a shorter value is looked for only as a whole word
_DRAIN_SECONDS = 1.0

_in_use: dict[str, str] = {}  # each value that this process has resolved, with its reference


def is_secret_name(name: str) -> bool:
    """Returns whether a variable's name marks a secret. Stored references rely on this, so never accept fewer names."""
    return bool(_SECRET_NAME.search(name.upper()))


def password_in(value: str) -> str | None:
    """Returns the password or token if the value is a URI with credentials, and otherwise None."""
    return next(filter(None, found.groups())) if (found := _URI_PASSWORD.search(value)) else None


def reference_to(name: str) -> str:
    return f"${{{'oc.env' if is_secret_name(name) else 'secret'}:{name}}}"


def names_in(value: Any) -> list[str]:
    """Returns the names of the secret variables that plain data refers to."""
    return sorted({match[2] for match in REFERENCE.finditer(repr(value)) if is_reference(match)})


def is_reference(match: re.Match[str]) -> bool:
    return match[1] == "secret" or is_secret_name(match[2])


def missing(name: str) -> str:
    return f"the environment variable {name} is not set. It holds a secret, which is never stored. Export it."


def require(value: Any) -> None:
    raise_if_any([missing(name) for name in names_in(value) if name not in os.environ])


def revealed(data: Any) -> Any:
    """Returns the plain data with each reference replaced by its variable's value."""

    def look_up(match: re.Match[str]) -> str:
        if not is_reference(match):
            return match[0]
        require(reference := reference_to(name := match[2].removesuffix(_PASSWORD_OF)))
        password = password_in(value := os.environ[name]) or value
        _in_use.update({password: f"${{secret:{name}{_PASSWORD_OF}}}"} | {value: reference})
        return value if name == match[2] else password

    return map_text(data, lambda text: REFERENCE.sub(look_up, text))


def are_in_use() -> bool:
    return any(_in_use)


def are_ambiguous() -> bool:
    """Returns whether a secret in use is so short that other text may have been mistaken for it."""
    return any(0 < len(value) < _SHORTEST_WITHIN_WORDS for value in _in_use)


def concealed(value: Any) -> Any:
    """Replaces each secret that this process has used with its reference, which undoes `revealed`."""
    return map_text(value, lambda text: _replaced(text, _in_use)) if _in_use else value


def masked(message: str) -> str:
    """Replaces the secrets in a message as `concealed` does, even where they are spelt as in a repr or a URL."""
    if isinstance(message, Problem):
        return Problem(message.key, masked(message.message), message.code)
    references: dict[str, str] = {}
    for value, reference in _in_use.items():
        references |= dict.fromkeys([value, repr(value)[1:-1], quote(value, safe=""), *value.splitlines()], reference)
    return _replaced(message, references)


def _replaced(text: str, references: dict[str, str]) -> str:
    if not (found := sorted((value for value in references if value and value in text), key=len, reverse=True)):
        return text
    patterns = (re.escape(v) if len(v) >= _SHORTEST_WITHIN_WORDS else rf"(?<!\w){re.escape(v)}(?!\w)" for v in found)
    return re.sub("|".join(patterns), lambda match: references[match[0]], text)


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    if type(value) is dict:
        return {key: map_text(item, change) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_text(item, change) for item in value)
    return change(value) if isinstance(value, str) else value


@contextmanager
def concealed_output(config: Any) -> Iterator[None]:
    """Masks the secrets of `config` in all that this process, its C code and its children print.

    Another process does it, so that the last words before a crash still arrive.
    """
    if not (names := names_in(config)):
        yield
        return
    revealed(list(map(reference_to, names)))
    source, sink = os.pipe()
    if (pid := os.fork()) == 0:
        os.close(sink)
        _copy_masked(source)
    originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    for descriptor in originals:
        os.dup2(sink, descriptor)
    for descriptor in (source, sink):
        os.close(descriptor)
    try:
        yield
    finally:
        sys.stdout.flush()
        for descriptor, original in originals.items():
            os.dup2(original, descriptor)
            os.close(original)
        (waiting := threading.Thread(target=os.waitpid, args=(pid, 0), daemon=True)).start()
        waiting.join(_DRAIN_SECONDS)  # a simulator that is still running may hold the pipe open


def _copy_masked(source: int) -> NoReturn:
    try:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for line in os.fdopen(source, "rb"):
            os.write(1, os.fsencode(masked(os.fsdecode(line))))
    finally:
        os._exit(0)
