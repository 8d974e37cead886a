"""Lays settings over one another as plain data: library default < preset < files < command line."""

import copy
import functools
import operator
from collections.abc import Iterator, Mapping
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException, UnsupportedInterpolationType

from pipeline.config.environment import with_our_resolvers, with_references
from pipeline.config.hydra.overrides import KeyOverride
from pipeline.errors import InputError, Problem, first_line

Values = dict[str, Any]
_Path = tuple[Any, ...]


def merged(*layers: Mapping[str, Any]) -> Values:
    """Maps merge key by key. Anything else is replaced, as is a map whose entries belong together."""
    result: Values = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, dict) and isinstance(result.get(key), dict) and key not in ("net_arch", "policies"):
                result[key] = merged(result[key], value)
            else:
                result[key] = copy.deepcopy(value)
    return result


def apply(values: Values, setting: KeyOverride) -> None:
    """Deleting a key, like setting it to `{}`, brings back the library's default."""
    *parents, last = setting.key.split(".")
    node: Any = values
    for part in parents:
        place = _place(node, part, setting)
        child = node[place] if isinstance(node, list) else node.get(place)
        names_a_head = part == "net_arch" and not last.isdigit() and isinstance(child, list)
        if names_a_head or not isinstance(child, dict | list):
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


def _place(node: Any, part: str, setting: KeyOverride) -> Any:
    if not isinstance(node, list):
        return part
    if not part.isdecimal() or int(part) >= len(node):
        raise InputError.of(setting.key, f"the list {node} has no item {part}. Set the whole list.")
    return int(part)


def interpolated(values: Values, problems: list[Problem]) -> Values:
    """Returns `values` with every `${...}` worked out. A key that fails, or is `???`, is reported and dropped."""
    pending = [path for path, text in _texts(values, ()) if "${" in text or text == "???"]
    if not pending:
        return values  # OmegaConf takes ten times as long as all the rest
    values, broken = copy.deepcopy(values), []
    for path in pending:
        _at(values, path[:-1])[path[-1]] = with_our_resolvers(_at(values, path), path)
    try:
        config = OmegaConf.create(values)
    except OmegaConfBaseException as error:
        raise InputError.of(str(error.full_key), f"{first_line(error)}. Write \\${{ for a literal ${{.") from None
    for path in pending:
        try:
            value = _at(config, path)
            if OmegaConf.is_config(value):
                value = OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
            _at(values, path[:-1])[path[-1]] = with_references(value)
        except OmegaConfBaseException as error:
            problems.append(Problem(".".join(map(str, path)), _cause(error)))
            broken.append(path)
    for path in reversed(broken):  # from the back, so that the places in a list hold
        del _at(values, path[:-1])[path[-1]]
    return values


def _cause(error: OmegaConfBaseException) -> str:
    if ours := first_line(error).partition("InputError raised while resolving interpolation: ")[2]:
        return ours
    if isinstance(error, UnsupportedInterpolationType):
        return f"{first_line(error)}. Register it in a file under hydra_plugins/, or before pipeline.run."
    return f"{'it is still ???' if isinstance(error, MissingMandatoryValue) else first_line(error)}. Give it a value."


def _at(node: Any, path: _Path) -> Any:
    return functools.reduce(operator.getitem, path, node)


def _texts(value: Any, path: _Path) -> Iterator[tuple[_Path, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts(item, (*path, key))
