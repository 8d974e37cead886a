"""Finds the arguments of a wrapper that name a function, as `ActionMasker`'s `action_mask_fn` may."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

_REFERENCE = re.compile(r"(.+\.py|[A-Za-z_][\w.]*):[A-Za-z_]\w*")


def functions_in(wrapper: Callable[..., Any], kwargs: Mapping[str, Any]) -> dict[str, str]:
    """Returns the kwargs of the form `file.py:name` or `module:name` whose parameter is annotated as a `Callable`.

    Other text stays text, since it may be an address, or a reference that the wrapper loads by itself.
    """
    named = {key: value for key, value in kwargs.items() if isinstance(value, str) and _REFERENCE.fullmatch(value)}
    try:
        parameters = inspect.signature(wrapper).parameters.values() if named else ()
    except (TypeError, ValueError):  # it has no signature
        return {}
    return {p.name: named[p.name] for p in parameters if p.name in named and "Callable" in str(p.annotation)}
