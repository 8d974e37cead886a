"""Hydra's part: finds the config files, and composes those that a choice of groups names."""

import copy
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.errors import HydraException
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pipeline.config.command import CONF, Command
from pipeline.config.overrides import is_for_hydra
from pipeline.config.yaml_files import read_text, read_yaml
from pipeline.errors import InputError, folded, suggest

Choices = Mapping[str, str | None]

GROUPS = ("algo", "env", "search", "experiment")  # those in the defaults of conf/config.yaml
_FILE = "file-"  # with its path in hex, the name by which Hydra knows an experiment file that the user gave by path
_SCHEMA_WARNING = r"\s*'hydra/launcher/submitit_\w+' is validated against"
_ALIASES = {"ppo_lstm": "recurrent_ppo"}  # RL Zoo's name
_OTHERWISE = {
    "algo": "For a class of your own, write algo=file.py:Class.",
    "env": "For any other env, write env.id={}.",
    "experiment": "For your own, give its path, or put it in DIR/experiment/ and add --config-dir DIR.",
    "search": "For a space of your own, write search.trials=30 and a range for each key.",
}


class CheckedFiles(FileConfigSource):
    """Hydra's file source, reading through `read_yaml`. An experiment file always holds top-level keys."""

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
        try:
            header = self._get_header_dict(read_text(path))
            if config_path.startswith("experiment/"):
                header["package"] = header["package"] or "_global_"
                for group in ("algo", "env"):
                    if isinstance(content.get(group), str) and ":" in content[group]:
                        content[group] = {"name" if group == "algo" else "id": content[group]}
                    elif isinstance(content.get(group), str):  # `algo: ppo`, as on the command line
                        choice = {f"override /{group}": content.pop(group).casefold()}
                        content["defaults"] = [*content.get("defaults", ()), choice]
            return ConfigResult(self.provider, self.full_path(), OmegaConf.create(content), header)
        except (TypeError, ValueError, OmegaConfBaseException) as error:
            raise InputError(f"{path}: {first_line(error)}") from None


class Composer:
    """Uses no global Hydra instance, so it works inside a user's own Hydra app, and twice in one process."""

    def __init__(self, command: Command) -> None:
        self.command = command
        self.folders = [_folder(name) for name in command.config_dirs]
        front = [_folder(command.config_path)] if command.config_path else []
        version.setbase("1.3")
        # Our files for submitit's launchers share their names with the plugin's schemas, on purpose.
        warnings.filterwarnings("ignore", _SCHEMA_WARNING)
        search_path = create_config_search_path(None)
        SourcesRegistry.instance().register(CheckedFiles)
        for folder in (*front, CONF, *self.folders):
            search_path.prepend(str(folder), f"checked://{folder}", SearchPathQuery(provider="schema"))
        self.folders += front
        self.loader = ConfigLoaderImpl(search_path)
        self.hydra = Hydra("pipeline", self.loader)
        self.options = cache(self.loader.get_group_options)
        self._composed = cache(self._compose)

    def choose(self, group: str, name: str | None) -> str | None:
        """The option that `name` stands for, in any letter case."""
        if name is None and group not in ("algo", "env"):
            return None
        if group == "experiment" and str(name).endswith((".yaml", ".yml")):
            if (file := Path(str(name)).expanduser()).is_file():
                return _FILE + os.fsencode(file.absolute()).hex()
            if str(name).removesuffix(".yaml") not in self.options(group):
                raise InputError.of("experiment", f"there is no file {name} (looking from {Path.cwd()}).")
        options = self.options(group)
        typed = _ALIASES.get(str(name), str(name).removesuffix(".yaml"))
        for option in (typed, *options):
            if option in options and folded(option) == folded(typed):
                return option
        near = suggest(typed, options) if options else ""
        raise InputError.of(group, f"there is no {group} {name}. {near} {_OTHERWISE.get(group, '').format(name)}")

    def group_words(self, choices: Choices) -> list[str]:
        """The overrides that make Hydra compose these choices."""
        chosen = {group: _quoted(name) for group, name in choices.items() if name is not None}
        return [f"{'' if group in GROUPS else '+'}{group}={name}" for group, name in chosen.items()]

    def words(self, choices: Choices) -> list[str]:
        return self.group_words(choices) + [word for word in self.command.overrides if is_for_hydra(word)]

    def config(self, choices: Choices, extra: Sequence[str] = (), mode: RunMode = RunMode.RUN) -> DictConfig:
        """Hydra's whole config, its own `hydra` node included."""
        with _explained():
            words = [*self.words(choices), *extra]
            return self.loader.load_configuration(self.command.config_name, words, mode)

    def values(self, choices: Choices) -> dict[str, Any]:
        """What the files say, unresolved. A compose is slow, so each is done once."""
        return copy.deepcopy(self._composed(tuple(sorted(choices.items()))))

    def _compose(self, choices: tuple[tuple[str, str | None], ...]) -> Any:
        return OmegaConf.to_container(self.config(dict(choices)), resolve=False)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        message = str(error) or str(error.__cause__)
        raise InputError(message.partition("Config search path")[0].strip()) from None


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _folder(name: str) -> Path:
    folder = Path(name).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"there is no config folder {name} (looking from {Path.cwd()}).")
    return folder


def _quoted(name: str) -> str:
    return "'" + name.replace("'", "\\'") + "'"
