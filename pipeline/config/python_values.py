"""Turns the arguments of `pipeline.run` into the words of a command, so that a sweep can be resumed and rerun."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from pipeline.config.hydra.overrides import MAX_JOBS
from pipeline.errors import InputError, under_key
from pipeline.usercode.by_value import reference_to

# Keys whose one value is a list. To sweep over those, give a list of lists.
_TAKES_A_LIST = re.compile(
    r"env\.(wrappers|info_keys|data|outputs|curriculum\..+|randomize\..+|\w+_names)|eval\.reference\..+"
    r"|train\.(callbacks|columns\.(observation|action))|eval\.(test_)?scenarios|policies\..+"
    r"|.+\.(net_arch(\.\w+)?|betas|norm_obs_keys)|hydra\.(searchpath|launcher\.setup|job\.env_copy)"
)
_PLAIN_TEXT = re.compile(r"(?!(true|false|null|inf|nan)$)[a-z][\w./:-]*", re.IGNORECASE | re.ASCII)


def words_of(overrides: Any, env: Any) -> tuple[str, ...]:
    if isinstance(overrides, Mapping):
        words = list(_words(overrides))
    else:
        words = shlex.split(overrides) if isinstance(overrides, str) else list(overrides)
    if not all(isinstance(word, str) for word in words):
        raise InputError.of("overrides", 'must be a dict, or KEY=VALUE texts such as ["algo=ppo", "seed=0,1"].')
    if env is not None:
        if any(word.lstrip("+").startswith(("env=", "env.id=")) for word in words):
            raise InputError.of("env", "it is given twice, as an argument and among the overrides. Keep one.")
        if not (isinstance(env, str) or callable(env)):
            raise InputError.of("env", f"every job builds its own, so pass the class, not a {type(env).__name__}.")
        words += _words({"env.id": env})
    return tuple(word for word in words if word not in ("-m", "--multirun"))


def _words(values: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in values.items():
        key = "env.id" if name == "env" and not prefix and callable(value) else f"{prefix}{name}"
        if isinstance(value, Mapping) and value and _has_settings(key, value):
            yield from _words(value, f"{key}.")
            continue
        with under_key(key):
            yield f"{key}={','.join(map(_spelt, _choices(key, value)))}"


def _has_settings(key: str, values: Mapping[Any, Any]) -> bool:
    """Tells whether a value holds further settings. Otherwise it is one value, whose keys must stay as they are."""
    name = r"\w+" if "kwargs" in key else r"[\w./]+"
    are_names = all(isinstance(each, str) and re.fullmatch(name, each) for each in values)
    return are_names and not key.endswith(("net_arch", "policies"))


def _choices(key: str, value: Any) -> Sequence[Any]:
    value = value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value
    if not isinstance(value, list | range):
        return [value]
    if _TAKES_A_LIST.fullmatch(key):
        is_nested = bool(value) and all(isinstance(each, list | tuple) for each in value)
        return value if is_nested and not key.startswith("env.curriculum") else [value]
    if not 0 < len(value) <= MAX_JOBS:
        raise InputError(f"a list is swept over, so it needs 1 to {MAX_JOBS:,} values. For one list, write [[...]].")
    return value


def _spelt(value: Any) -> str:
    """Writes a value in Hydra's grammar."""
    match value:
        case None:
            return "null"
        case str():
            return value if _PLAIN_TEXT.fullmatch(value) else QuotedString(value, Quote.single).with_quotes()
        case os.PathLike():
            return _spelt(os.fspath(value))
        case _ if callable(value):
            return _spelt(reference_to(value))
        case _ if hasattr(value, "tolist"):
            return _spelt(value.tolist())
        case int() | float():
            return repr(value)
        case list() | tuple() | range():
            return f"[{','.join(map(_spelt, value))}]"
        case Mapping():
            return "{" + ",".join(f"{_key(key)}:{_spelt(item)}" for key, item in value.items()) + "}"
    raise InputError(f"a {type(value).__name__} cannot be stored in a config. Pass a file's path, or plain values.")


def _key(key: Any) -> str:
    text = reference_to(key) if callable(key) else str(key)
    if isinstance(key, str) and re.fullmatch(r"[-+.\de]*\d|true|false|null", key, re.IGNORECASE):
        raise InputError(f"the key {key!r} would not stay text in Hydra's syntax. Put the map in an experiment file.")
    return re.sub(r"([\\()\[\]{}:=, \t])", r"\\\1", text)
