"""Reads and writes the YAML 1.2 that people type. What would be misread in silence is refused, by file and line."""

import io
import re
import unicodedata
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import SafeRepresenter

from pipeline.errors import InputError
from pipeline.storage import store

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 50_000  # with aliases expanded
# These stay text, so that `name: 1.10` does not become 1.1.
TEXT_KEYS = ("name", "output_dir", "tracking.experiment", "tracking.model", "experiment")
DECIMAL_COMMA = re.compile(r"(lin_)?[-+]?\d+,\d+([eE][-+]?\d+)?")

_WIDTHS = re.compile(r"\d+(\s*,\s*\d+)+")
# In the indentation, or after the colon or the dash that YAML needs a space after.
_ODD_SPACE = re.compile(r"^(?: *| *-| *[\w./]+:)([^\S \t\r\n]|\u200b)", re.MULTILINE)
_SWEEP_PARAMS = "hydra.sweeper.params"  # where a comma separates choices


class _Composer(Composer):
    levels = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.levels += 1
        if self.levels > MAX_DEPTH:
            raise _fault(self.parser.peek_event(), f"nests deeper than the limit of {MAX_DEPTH} levels.")
        node = super().compose_node(parent, index)
        self.levels -= 1
        return node


class _Constructor(SafeConstructor):
    """Dates stay text."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", lambda constructor, node: node.value)


class _Representer(SafeRepresenter):
    def represent_text(self, text: str) -> Any:
        """Quotes text that `read_yaml` would take for a mistyped number or list, or for a stray space."""
        is_doubtful = DECIMAL_COMMA.fullmatch(text) or _WIDTHS.fullmatch(text) or not text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if is_doubtful else None)


_Representer.add_representer(str, _Representer.represent_text)


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer, yaml.width = _Representer, MAX_BYTES
    yaml.Composer, yaml.Constructor, yaml.default_flow_style = _Composer, _Constructor, False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.composer.warn_double_anchors = False
    return yaml


def to_yaml(*documents: Any) -> str:
    _yaml().dump_all(documents, text := io.StringIO())
    return re.sub(r"[^\S \n]|\u200b", lambda odd: f"\\u{ord(odd[0]):04x}", text.getvalue())  # each is within quotes


def read_text(path: Path) -> str:
    return store.read_text(path, MAX_BYTES, "a config file")


def read_yaml(path: Path, is_list: bool = False) -> Any:
    text, yaml = read_text(path), _yaml()

    def at(position: int, problem: str) -> InputError:
        return InputError(f"{path}, line {text[:position].count(chr(10)) + 1}: {problem}")

    if odd := _ODD_SPACE.search(text):
        character = f"U+{ord(odd[1]):04X} {unicodedata.name(odd[1], '')}".strip()
        raise at(odd.start(1), f"it has the character {character} where YAML needs an ordinary space. Retype it.")
    try:
        if (root := yaml.compose(text)) is None:
            return {}
        if not isinstance(root, SequenceNode if is_list else MappingNode):
            kind, example = ("list", "- key: value") if is_list else ("map", "key: value")
            raise _fault(root, f"the file must be a {kind}, with lines such as `{example}`.")
        _inspect(root)
        return _construct(yaml.constructor, root)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = f"{error.context}, {error.problem}" if error.context else error.problem
        if "'\\t'" in str(problem):
            problem = "YAML does not allow a tab here. Use spaces."
        raise at(mark.index if mark else 0, problem) from None
    except ReaderError as error:
        raise at(error.position, "it holds a control character. Remove it.") from None


def _construct(constructor: SafeConstructor, root: Node) -> Any:
    try:
        return constructor.construct_document(root)
    except (ValueError, KeyError) as error:  # such as `!!float abc`
        node = next(reversed(constructor.recursive_objects), root)
        raise _fault(node, f"this value does not fit its type: {error}.") from None


def _fault(where: Any, problem: str) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=where.start_mark)


def _inspect(root: Node) -> None:
    pending: list[tuple[Node, tuple[str, ...]]] = [(root, ())]
    for _ in range(MAX_VALUES):
        if not pending:
            return
        node, path = pending.pop()
        if len(path) > MAX_DEPTH:
            raise _fault(node, f"nests deeper than the limit of {MAX_DEPTH} levels.")
        if isinstance(node, MappingNode):
            _inspect_keys(node)
            pending += [(value, (*path, str(key.value))) for key, value in node.value]
        elif isinstance(node, SequenceNode):
            pending += [(item, (*path, "")) for item in node.value]
        elif _is_plain(node) and not (key := ".".join(path)).startswith(_SWEEP_PARAMS):
            _inspect_value(node, key)
    raise _fault(root, f"the file holds more than the limit of {MAX_VALUES:,} values.")


def _inspect_value(node: Node, key: str) -> None:
    if "net_arch" in key and _WIDTHS.fullmatch(node.value):
        raise _fault(node, f"a list needs brackets. Write [{', '.join(node.value.replace(',', ' ').split())}].")
    if DECIMAL_COMMA.fullmatch(node.value):
        raise _comma(node, node.value)
    if key in TEXT_KEYS and str(node.tag).endswith((":int", ":float")):
        node.tag = "tag:yaml.org,2002:str"


def _inspect_keys(node: MappingNode) -> None:
    lines: dict[tuple[Any, str], int] = {}
    before = ""
    for key, value in node.value:
        if not isinstance(key, ScalarNode):
            raise _fault(key, "a key must be a single word or number.")
        if node.flow_style and value.value == "" and DECIMAL_COMMA.fullmatch(f"{before},{key.value}"):
            raise _comma(key, f"{before},{key.value}")
        if (first := lines.get((key.tag, key.value))) and key.value != "<<":
            raise _fault(key, f"{key.value} is already set on line {first}. Keep one of the two.")
        lines[key.tag, key.value] = key.start_mark.line + 1
        before = value.value if _is_plain(value) else ""


def _is_plain(node: Node) -> bool:
    return isinstance(node, ScalarNode) and not node.style


def _comma(node: Node, text: str) -> MarkedYAMLError:
    fix = f"Write {text.replace(',', '.')} for a decimal, [{text}] for a list, or put text in quotes."
    return _fault(node, f"{text} has a comma in a number. {fix}")
