"""Lays settings over one another as plain data: library default < preset < files < command line."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pipeline.config.compose import first_line
from pipeline.config.overrides import Setting
from pipeline.errors import InputError

Values = dict[str, Any]


def merged(*layers: Mapping[str, Any]) -> Values:
    """Maps merge key by key. Anything else is replaced, as is a `net_arch`, whose heads belong together."""
    result: Values = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, dict) and isinstance(result.get(key), dict) and key != "net_arch":
                result[key] = merged(result[key], value)
            else:
                result[key] = copy.deepcopy(value)
    return result


def apply(values: Values, setting: Setting) -> None:
    """Deleting a key, like setting it to `{}`, brings back the library's default."""
    *parents, last = setting.key.split(".")
    node: Any = values
    for part in parents:
        place = _place(node, part, setting)
        child = node[place] if isinstance(node, list) else node.get(place)
        if not isinstance(child, dict | list) or (
            part == "net_arch" and not last.isdigit() and isinstance(child, list)
        ):
            node[place] = {}
        node = node[place]
    place = _place(node, last, setting)
    if setting.delete:
        if isinstance(node, dict) and place not in node:
            raise InputError(f"~{setting.key}: nothing sets this key, so there is nothing to remove.")
        del node[place]
    elif isinstance(node, dict) and setting.value != {}:
        node.update(merged({place: node.get(place)}, {place: setting.value}))
    else:
        node[place] = copy.deepcopy(setting.value)


def _place(node: Any, part: str, setting: Setting) -> Any:
    if not isinstance(node, list):
        return part
    if not part.isdecimal() or int(part) >= len(node):
        raise InputError(f"{setting.key}: the list {node} has no item {part}. Set the whole list.")
    return int(part)


def interpolated(values: Values) -> Values:
    """`values` with every `${...}` worked out, and no `???` left."""
    if not any("${" in text or text == "???" for text in _texts(values)):
        return values  # OmegaConf takes ten times as long as all the rest
    try:
        return OmegaConf.to_container(OmegaConf.create(values), resolve=True, throw_on_missing=True)  # type: ignore[return-value]
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {first_line(error)}. Give it a value.") from None


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
