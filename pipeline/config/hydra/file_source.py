"""Hydra's source of config files, reading them as people type them."""

import os
import re
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pipeline.config.files.yaml_files import read_text, read_yaml
from pipeline.errors import InputError, first_line

_FILE = "file-"  # with its path in hex, the name by which Hydra knows an experiment file that the user gave by path
# Beneath these, a dot in a key means nesting. Elsewhere, as in `env.kwargs` or `env.wrappers`, it is part of a name.
_SECTIONS = re.compile(
    r"|algo(\.policy_kwargs)?|env|train(\.columns)?|eval(\.constraints(\.[^.]+)?)?|tracking|compare|selfplay|vars|hydra(\.job|\.launcher)?"
)


FILES_READ: ContextVar[list[Path]] = ContextVar("files_read")  # Hydra makes the sources, so they cannot be handed one


def option_for(file: Path) -> str:
    return _FILE + os.fsencode(file.absolute()).hex()


class CheckedFiles(FileConfigSource):
    """An experiment file always holds top-level keys."""

    @staticmethod
    def scheme() -> str:
        return "checked"

    def _file(self, config_path: str) -> Path:
        if found := re.fullmatch(rf"experiment/{_FILE}(2f(?:[0-9a-f]{{2}})+)(\.yaml)?", config_path):
            return Path(os.fsdecode(bytes.fromhex(found[1])))
        return Path(self.path, self._normalize_file_name(config_path))

    def is_config(self, config_path: str) -> bool:
        return os.path.isfile(self._file(config_path))  # noqa: PTH113 (never raises)

    def load_config(self, config_path: str) -> ConfigResult:
        path = self._file(config_path)
        content = read_yaml(path)
        FILES_READ.get([]).append(path)
        try:
            header = self._get_header_dict(read_text(path))
            if config_path.startswith("experiment/"):
                header["package"] = header["package"] or "_global_"
                _choose_groups(content)
            return ConfigResult(self.provider, self.full_path(), OmegaConf.create(nested(content)), header)
        except (TypeError, ValueError, OmegaConfBaseException) as error:
            raise InputError(f"{path}: {first_line(error)}") from None


def _choose_groups(content: dict[Any, Any]) -> None:
    """Lets a file choose a group with `algo: ppo`, as the command line does."""
    for group in ("algo", "env", "hydra/launcher"):
        if isinstance(content.get(group), str) and ":" in content[group]:
            content[group] = {"name" if group == "algo" else "id": content[group]}
        elif isinstance(content.get(group), str):
            choice = {f"override /{group}": content.pop(group).casefold()}
            content["defaults"] = [*content.get("defaults", ()), choice]


def nested(values: dict[Any, Any], section: str = "") -> dict[Any, Any]:
    """Lets a file use dotted keys such as `algo.gamma: 0.5`, as the command line does."""
    result: dict[Any, Any] = {}
    for key, value in values.items():
        name, *rest = key.split(".") if isinstance(key, str) and all(key.split(".")) else [key]
        path = f"{section}.{name}".lstrip(".")
        for part in reversed(rest):
            value = {part: value}
        is_section = isinstance(value, dict) and _SECTIONS.fullmatch(path)
        _add(result, name, nested(value, path) if is_section else value, path)
    return result


def _add(values: dict[Any, Any], key: Any, value: Any, path: str) -> None:
    if key not in values:
        values[key] = value
    elif isinstance(values[key], dict) and isinstance(value, dict):
        for name, item in value.items():
            _add(values[key], name, item, f"{path}.{name}")
    else:
        raise ValueError(f"{path} is set twice. Keep one of the two.")
