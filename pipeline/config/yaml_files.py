"""Reads the YAML that people type. What PyYAML would misread in silence is refused, by file and line."""

import re
from pathlib import Path
from typing import Any

import yaml

from pipeline.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 50_000  # with aliases expanded

_DECIMAL_COMMA = re.compile(r"(lin_)?[-+]?\d+,\d+([eE][-+]?\d+)?")
_SWEEP_PARAMS = ("hydra", "sweeper", "params")  # where a comma separates choices


class _Loader(yaml.SafeLoader):
    """YAML 1.1 takes `3e-4` for text and `2024-01-01` for a date. Here they are a number and text."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise _fault(self.peek_event(), f"nests deeper than the limit of {MAX_DEPTH} levels.")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d[\d_]*\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes for a config file.")
        return content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def read_yaml(path: Path, is_list: bool = False) -> Any:
    text = read_text(path)
    try:
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return {}
        if not isinstance(root, yaml.SequenceNode if is_list else yaml.MappingNode):
            kind, example = ("list", "- key: value") if is_list else ("map", "key: value")
            raise _fault(root, f"the file must be a {kind}, with lines such as `{example}`.")
        _inspect(root)
        return _construct(loader, root)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = f"{error.context}, {error.problem}" if error.context else error.problem
        if "'\\t'" in str(problem):
            problem = "YAML does not allow a tab here. Use spaces."
        raise InputError(f"{path}, line {mark.line + 1 if mark else 1}: {problem}") from None
    except yaml.reader.ReaderError as error:
        line = text[: error.position].count("\n") + 1
        raise InputError(f"{path}, line {line}: it holds a control character. Remove it.") from None


def _construct(loader: _Loader, root: yaml.Node) -> Any:
    try:
        return loader.construct_document(root)
    except (ValueError, KeyError) as error:  # such as `!!float abc`
        node = next(reversed(loader.recursive_objects), root)
        raise _fault(node, f"this value does not fit its type: {error}.") from None


def _fault(where: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=where.start_mark)


def _inspect(root: yaml.Node) -> None:
    pending: list[tuple[yaml.Node, tuple[str, ...]]] = [(root, ())]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        node, path = pending.pop()
        if len(path) > MAX_DEPTH:
            raise _fault(node, f"nests deeper than the limit of {MAX_DEPTH} levels.")
        if isinstance(node, yaml.MappingNode):
            _inspect_keys(node)
            pending += [(value, (*path, str(key.value))) for key, value in node.value]
        elif isinstance(node, yaml.SequenceNode):
            pending += [(item, (*path, "")) for item in node.value]
        elif _is_plain(node) and path[:3] != _SWEEP_PARAMS and _DECIMAL_COMMA.fullmatch(node.value):
            raise _comma(node, node.value)
    raise _fault(root, f"the file holds more than the limit of {MAX_VALUES:,} values.")


def _inspect_keys(node: yaml.MappingNode) -> None:
    lines: dict[tuple[str, str], int] = {}
    before = ""
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _fault(key, "a key must be a single word or number.")
        if node.flow_style and value.value == "" and _DECIMAL_COMMA.fullmatch(f"{before},{key.value}"):
            raise _comma(key, f"{before},{key.value}")
        if (first := lines.get((key.tag, key.value))) and key.value != "<<":
            raise _fault(key, f"{key.value} is already set on line {first}. Keep one of the two.")
        lines[key.tag, key.value] = key.start_mark.line + 1
        before = value.value if _is_plain(value) else ""


def _is_plain(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style


def _comma(node: yaml.Node, text: str) -> yaml.MarkedYAMLError:
    point = text.replace(",", ".")
    return _fault(node, f"{text} has a comma in a number. Write {point} for a decimal, or put text in quotes.")
