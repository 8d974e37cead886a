"""Tuned values for one algorithm on one env id, from files in RL Zoo's hyperparameter format."""

import ast
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pipeline.config.command import CONF
from pipeline.config.files.yaml_files import MAX_DEPTH, read_yaml
from pipeline.errors import InputError, suggest
from pipeline.spec import env_family
from pipeline.spec.traits import ALGORITHMS

# Where RL Zoo's keys go. Every other key is an argument of the algorithm.
_PLACES = {
    "n_timesteps": ("train", "total_timesteps"),
    "n_envs": ("env", "n_envs"),
    "normalize": ("env", "normalize"),
    "rescale_actions": ("env", "rescale_actions"),
    "frame_stack": ("env", "frame_stack"),
    "env_wrapper": ("env", "wrappers"),
    "env_kwargs": ("env", "kwargs"),
    "info_keys": ("env", "info_keys"),
    "callback": ("train", "callbacks"),
    "past_share": ("selfplay", "past_share"),
    "noise_type": ("algo", "action_noise"),
}
_EXPRESSIONS = ("policy_kwargs", "normalize", "replay_buffer_kwargs", "rollout_buffer_kwargs", "env_kwargs")
_VERSION = re.compile(r"-v\d+$")


class Preset(NamedTuple):
    """`name` is a value of the `preset` key that gives these values again."""

    name: str = "none"
    values: dict[str, dict[str, Any]] = {}
    note: str | None = None


class Presets:
    def __init__(self, config_dirs: Sequence[Path]) -> None:
        self._folders = [*config_dirs, CONF]
        self._read, self.files_read = cache(read_yaml), list[Path]()

    def find(self, preset: str, algo: str, env_id: str, is_ram: bool, is_game: bool = False) -> Preset:
        if preset == "none":
            return Preset()
        if preset.casefold() in ALGORITHMS and not Path(preset).is_file():  # whatever `auto` would give that one
            preset, algo = "auto", preset.casefold()
        name = f"tuned/{algo}.yml" if preset == "auto" else preset
        places = [folder / name for folder in self._folders]
        if preset != "auto":
            places.insert(0, Path(name).expanduser())
        files = [place for place in places if place.is_file()]
        if not files and preset != "auto":
            near = suggest(preset, ("auto", "none", *ALGORITHMS), otherwise="Write auto, none, an algorithm or a file.")
            raise InputError.of("preset", f"there is no file {preset}. {near}")
        note, family = None, env_family(env_id)
        keys = [env_id, f"{family}-ram" if is_ram else family, "selfplay" if is_game else None, "default"]
        for file in files:
            entries = self._read(file)
            self.files_read.append(file.absolute())
            note = note or _other_version(name, entries, env_id)
            if key := next((key for key in keys if key and key in entries), None):
                return Preset(name, _translate(entries[key], f"{name}, {key}"), note)
        if preset != "auto":
            note = note or f"{name} has no entry for {env_id}."
            raise InputError.of("preset", f"{note} Add one, or use preset=auto.")
        return Preset(note=note and f"{note} No preset is used.")


def _other_version(name: str, entries: dict[Any, Any], env_id: str) -> str | None:
    others = [key for key in entries if _VERSION.sub("", str(key)) == _VERSION.sub("", env_id)]
    if others and env_id not in others:
        return f"{name} has an entry for {others[-1]}, but none for {env_id}, which is another version."
    return None


def _translate(entry: Any, where: str) -> dict[str, dict[str, Any]]:
    if not isinstance(entry, dict):
        raise InputError.of("preset", f"{where} must be a map of hyperparameters.")
    values: dict[str, dict[str, Any]] = {}
    for key, value in entry.items():
        if key in (*_EXPRESSIONS, "monitor_kwargs") and isinstance(value, str):
            value = _parse_expression(value, f"{where}, {key}")
        if key == "monitor_kwargs":
            key, value = "info_keys", value.get("info_keywords") if isinstance(value, dict) else value
        section, name = _PLACES.get(key, ("algo", key))
        values.setdefault(section, {})[name] = value
    return values


def _parse_expression(text: str, where: str) -> Any:
    """Parses a Python expression made of literals, `dict(k=v)` and names. Names become text; nothing is run."""

    def value(node: ast.expr | None, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise InputError.of("preset", f"{where}: nests deeper than the limit of {MAX_DEPTH} levels.")
        match node:
            case ast.Constant():
                return node.value
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
                return -number
            case ast.List() | ast.Tuple():
                return [value(item, depth + 1) for item in node.elts]
            case ast.Dict() if all(isinstance(key, ast.Constant) for key in node.keys):
                return {value(k, depth): value(v, depth + 1) for k, v in zip(node.keys, node.values, strict=True)}
            case ast.Call(func=ast.Name(id="dict"), args=[]) if all(word.arg for word in node.keywords):
                return {word.arg: value(word.value, depth + 1) for word in node.keywords}
            case ast.Name() | ast.Attribute() if re.fullmatch(r"[\w.]+", ast.unparse(node)):
                return ast.unparse(node)
        shown = ast.unparse(node) if node else text
        raise InputError.of("preset", f"{where}: {shown} is code, and presets are never run. Write its value instead.")

    try:
        return value(ast.parse(text.strip(), mode="eval").body, 0)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError.of("preset", f"{where}: cannot be read: {getattr(error, 'msg', error)}.") from None
