"""Parses `KEY=VALUE` words with Hydra's grammar, and expands the sweeps among them into a grid."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, QuotedString
from hydra.errors import HydraException

from pipeline.config.files.yaml_files import DECIMAL_COMMA, MAX_DEPTH, TEXT_KEYS
from pipeline.errors import InputError, Problem, collecting, raise_if_any

MAX_JOBS = 10_000
MAX_WORD = 50_000
# It matches text such as 0,001, which nobody types for 0 and 1.
_DECIMAL_AMONG_CHOICES = re.compile(r"(^|,)(lin_)?[-+]?(0|[1-9]\d*),0\d+(e-?\d+)?(,|$)")
_GRAMMAR = re.compile(r"""[\[{'"]|(choice|range|interval|glob|tag|sort|shuffle|int|float|str|bool)\(""")


class KeyOverride(NamedTuple):
    """`key` has lost any `+`: keys are checked against the schema, not against what happens to be set."""

    key: str
    value: Any
    delete: bool = False


class Interval(NamedTuple):
    """An interval lets a search choose any number from one end to the other for a setting."""

    low: float
    high: float
    is_log: bool
    is_whole: bool


Axis = list[KeyOverride]


def is_swept(axis: Axis) -> bool:
    return len(axis) > 1 or isinstance(axis[0].value, Interval)


def is_for_hydra(word: str) -> bool:
    return word.lstrip("+~").startswith(("hydra.", "hydra/"))


def parse_axes(words: Sequence[str], loader: ConfigLoader, multirun: bool) -> list[Axis]:
    """Returns the values of each word."""
    parser, axes, problems = OverridesParser.create(loader), [], list[Problem]()
    for word in words:
        with collecting(problems):
            axes.append(_parse(word, parser, multirun))
    raise_if_any(problems)
    return axes


def latest(axes: Sequence[Axis]) -> list[Axis]:
    """When a key is given twice, the later word wins."""
    places = {axis[0].key: place for place, axis in enumerate(axes)}
    return [axes[place] for place in sorted(places.values())]


def grid(axes: Sequence[Axis]) -> Iterator[tuple[KeyOverride, ...]]:
    axes = latest(axes)
    if keys := [axis[0].key for axis in axes if isinstance(axis[0].value, Interval)]:
        fix = "List them, or use range(start,stop,step). To search the interval, add search.trials=30."
        raise InputError.of(keys[0], f"a grid needs separate values. {fix}")
    if (size := math.prod(map(len, axes))) > MAX_JOBS:
        raise InputError(f"this sweep has {size:,} jobs, and the limit is {MAX_JOBS:,}. Split it.")
    return itertools.product(*axes)


def _parse(word: str, parser: OverridesParser, multirun: bool) -> Axis:
    key, equals, text = word.lstrip("+~").partition("=")
    if not key or not (equals or word.startswith("~")):
        raise InputError(f"{word}: a setting is written KEY=VALUE, with no spaces around the =.")
    _check_size(key, text)
    try:
        is_env_id = key.startswith("eval.reference.")  # which may have characters that Hydra allows in no key
        (override,) = parser.parse_overrides([_escaped(word.replace(key, "key", 1) if is_env_id else word)])
    except HydraException as error:
        if word.startswith("~") or _GRAMMAR.match(text) or "," in text:
            cause = _unescaped(str(error)).partition("\nSee http")[0].splitlines()[-1]
            raise InputError(f"{word} cannot be read: {cause}. Write text as \"{key}='some, text'\".") from None
        return [KeyOverride(key, text)]  # such as `name=run(2)`, which can only be text
    if override.is_sweep_override():
        return [KeyOverride(key, value) for value in _choices(word, override, multirun)]
    value = _unescaped(override.value())
    return [KeyOverride(key, text if key in TEXT_KEYS and isinstance(value, int | float) else value, word[0] == "~")]


def _check_size(key: str, text: str) -> None:
    if len(key) + len(text) > MAX_WORD:
        raise InputError.of(key[:80], f"the setting is longer than the limit of {MAX_WORD:,} characters.")
    depths = itertools.accumulate((c in "[{(") - (c in "]})") for c in text)
    if key.count(".") + max(depths, default=0) > MAX_DEPTH:
        raise InputError.of(key[:80], f"the setting nests deeper than the limit of {MAX_DEPTH} levels.")


def _choices(word: str, override: Override, multirun: bool) -> list[Any]:
    if _DECIMAL_AMONG_CHOICES.search(text := word.partition("=")[2]):
        fix = "Write a point, as in 0.001."
        raise InputError(f"{word} seems to have a decimal comma, but a comma separates values. {fix}")
    if not multirun:
        decimal = f" For a decimal, write {text.replace(',', '.')}." if DECIMAL_COMMA.fullmatch(text) else ""
        raise InputError(f"{word} has several values. Add -m to sweep over them, or write a list as [a,b].{decimal}")
    if not override.is_discrete_sweep():
        return [_interval(word, override.value())]
    try:
        values = list(itertools.islice(override.sweep_iterator(), MAX_JOBS + 1))
    except (ValueError, HydraException) as error:
        raise InputError(f"{word}: {error}.") from None
    if not 0 < len(values) <= MAX_JOBS:
        raise InputError(f"{word} must give from 1 to {MAX_JOBS:,} values, the limit on jobs in a sweep.")
    return _unescaped(values)


def _interval(word: str, sweep: Any) -> Interval:
    low, high = sweep.start, sweep.end
    if not -math.inf < low < high < math.inf:
        raise InputError(f"{word}: an interval goes from a lower number to a higher one, both finite.")
    if others := sweep.tags - {"log"}:
        raise InputError(f"{word}: there is no tag {min(others)}. The only one is log.")
    if sweep.tags and low <= 0:
        raise InputError(f"{word}: on a log scale, the interval must start above 0.")
    return Interval(low, high, is_log=bool(sweep.tags), is_whole=isinstance(low, int) and isinstance(high, int))


def _escaped(word: str) -> str:
    """Hydra's lexer stops at an accent, so those characters cross it in disguise."""
    return re.sub(r"[^\x00-\x7f]", lambda match: f"_U{ord(match[0]):06x}_", word)


def _unescaped(value: Any) -> Any:
    if isinstance(value, QuotedString):
        return _unescaped(value.text)
    if isinstance(value, dict):
        return {_unescaped(key): _unescaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_unescaped(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"_U([0-9a-f]{6})_", lambda match: chr(int(match[1], 16)), value)
    return value
