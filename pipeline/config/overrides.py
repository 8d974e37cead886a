"""Parses `KEY=VALUE` words with Hydra's grammar, and expands the sweeps among them into a grid."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from pipeline.config.yaml_files import MAX_DEPTH
from pipeline.errors import InputError

MAX_JOBS = 10_000
MAX_WORD = 50_000
# Names that only look like numbers: `name=1.10` must not become 1.1.
_TEXT_KEYS = ("name", "output_dir", "tracking.experiment", "experiment")
_GRAMMAR = re.compile(r"""[\[{'"]|(choice|range|interval|glob|tag|sort|shuffle|int|float|str|bool)\(""")


class Setting(NamedTuple):
    """`key` has lost any `+`: keys are checked against the schema, not against what happens to be set."""

    key: str
    value: Any
    delete: bool = False


Axis = list[Setting]


def is_for_hydra(word: str) -> bool:
    return word.lstrip("+~").startswith(("hydra.", "hydra/"))


def parse_axes(words: Sequence[str], loader: ConfigLoader, multirun: bool) -> list[Axis]:
    """The values of each key. When a key is given twice, the later word wins."""
    parser = OverridesParser.create(loader)
    axes: dict[str, Axis] = {}
    problems: list[str] = []
    for word in words:
        try:
            axis = _parse(word, parser, multirun)
        except InputError as error:
            problems += error.problems
            continue
        axes.pop(axis[0].key, None)
        axes[axis[0].key] = axis
    if problems:
        raise InputError(*problems)
    return list(axes.values())


def grid(axes: Sequence[Axis]) -> Iterator[tuple[Setting, ...]]:
    if (size := math.prod(map(len, axes))) > MAX_JOBS:
        raise InputError(f"this sweep has {size:,} jobs, and the limit is {MAX_JOBS:,}. Split it.")
    return itertools.product(*axes)


def _parse(word: str, parser: OverridesParser, multirun: bool) -> Axis:
    key, equals, text = word.lstrip("+~").partition("=")
    if not key or not (equals or word.startswith("~")):
        raise InputError(f"{word}: a setting is written KEY=VALUE, with no spaces around the =.")
    _check_size(key, text)
    try:
        (override,) = parser.parse_overrides([_escaped(word)])
    except HydraException as error:
        if word.startswith("~") or _GRAMMAR.match(text) or "," in text:
            cause = _unescaped(str(error)).partition("\nSee http")[0].splitlines()[-1]
            raise InputError(f"{word} cannot be read: {cause}. Write text as \"{key}='some, text'\".") from None
        return [Setting(key, text)]  # such as `name=run(2)`, which can only be text
    if override.is_sweep_override():
        return [Setting(key, value) for value in _choices(word, override, multirun)]
    value = _unescaped(override.value())
    return [Setting(key, text if key in _TEXT_KEYS and isinstance(value, int | float) else value, word[0] == "~")]


def _check_size(key: str, text: str) -> None:
    if len(key) + len(text) > MAX_WORD:
        raise InputError(f"{key[:80]}: the setting is longer than the limit of {MAX_WORD:,} characters.")
    depths = itertools.accumulate((c in "[{(") - (c in "]})") for c in text)
    if key.count(".") + max(depths, default=0) > MAX_DEPTH:
        raise InputError(f"{key[:80]}: the setting nests deeper than the limit of {MAX_DEPTH} levels.")


def _choices(word: str, override: Override, multirun: bool) -> list[Any]:
    if not multirun:
        raise InputError(f"{word} has several values. Add -m to sweep over them, or write a list as [a,b].")
    if not override.is_discrete_sweep():
        raise InputError(f"{word}: a grid needs separate values. List them, or use range(start,stop,step).")
    try:
        values = list(itertools.islice(override.sweep_iterator(), MAX_JOBS + 1))
    except (ValueError, HydraException) as error:
        raise InputError(f"{word}: {error}.") from None
    if not 0 < len(values) <= MAX_JOBS:
        raise InputError(f"{word} must give from 1 to {MAX_JOBS:,} values, the limit on jobs in a sweep.")
    return [_unescaped(Override._convert_value(value)) for value in values]


def _escaped(word: str) -> str:
    """Hydra's lexer stops at an accent, so those characters cross it in disguise."""
    return re.sub(r"[^\x00-\x7f]", lambda match: f"_U{ord(match[0]):06x}_", word)


def _unescaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {_unescaped(key): _unescaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unescaped(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"_U([0-9a-f]{6})_", lambda match: chr(int(match[1], 16)), value)
    return value
