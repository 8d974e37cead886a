"""Settings from environment variables. An ordinary value is taken in, and a secret stays a reference."""

import os
import re
from collections.abc import Sequence
from typing import Any

from omegaconf import OmegaConf

from pipeline import secrets
from pipeline.errors import InputError

# The settings that are handed on as they are, to code that can resolve a reference as it uses them.
_MAY_HOLD_SECRETS = (
    "algo.",
    "env.kwargs",
    "env.wrappers",
    "eval.env_kwargs",
    "eval.test_env_kwargs",
    "train.callbacks",
    "tracking.uri",
)
# OmegaConf's resolvers are global. Ours have names of their own, so that a caller's Hydra app keeps its `oc.env`.
_OURS = {"${oc.env:": "${pipeline.env:", "${secret:": "${pipeline.secret:"}
# Names such as OPENAI_KEY and SORT_KEY may be either. They are secrets if the value looks generated.
_DOUBTFUL_NAME = re.compile(r"(^|_)(KEY|PASS|AUTH|PAT|COOKIE|TOKEN|SECRET|PASSWORD)(?!.*_(FILE|PATH|DIR|ID)$)(_|$)")
_GENERATED = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^\s/.~][^\s]{11,}")


def with_our_resolvers(text: str, path: Sequence[Any]) -> str:
    """`text` is the value at `path`, before interpolation."""
    if ".".join(map(str, path)).startswith(_MAY_HOLD_SECRETS):
        if secrets.is_secret_name(str(path[-1])) or path[-1] == "pwd":
            text = re.sub(r"(?<!\\)\$\{oc\.env:", "${secret:", text)
        text = _renamed(text, _OURS)
    return re.sub(r"(?<!\\)\$\{plain:", "${oc.env:", text)


def with_references(value: Any) -> Any:
    """Returns an interpolated value as it is stored."""
    return secrets.map_text(value, lambda text: _renamed(text, {ours: typed for typed, ours in _OURS.items()}))


def _renamed(text: str, names: dict[str, str]) -> str:
    for old, new in names.items():
        text = text.replace(old, new)
    return text


def _secret(name: str, *default: Any) -> Any:
    if name in os.environ:
        return _renamed(secrets.reference_to(name), _OURS)
    if not default:
        raise InputError(secrets.missing(name))
    return None if default[0] is None else str(default[0])


def _variable(name: str, *default: Any) -> Any:
    if secrets.is_secret_name(name) or (name not in os.environ and default):
        return _secret(name, *default)
    if (value := os.environ.get(name)) is None:
        raise InputError(f"the environment variable {name} is not set. Export it.")
    return _secret(name) if looks_secret(name, value) else value


def looks_secret(name: str, value: str) -> bool:
    is_generated = _DOUBTFUL_NAME.search(name.upper()) and _GENERATED.fullmatch(value)
    return bool(secrets.is_secret_name(name) or secrets.password_in(value) or is_generated)


OmegaConf.register_new_resolver("pipeline.env", _variable, replace=True)
OmegaConf.register_new_resolver("pipeline.secret", _secret, replace=True)
