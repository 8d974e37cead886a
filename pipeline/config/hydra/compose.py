"""Hydra's part: finds the config files, and composes those that a choice of groups names."""

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.utils import setup_globals
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from pipeline.config.command import CONF, Command
from pipeline.config.files.yaml_files import read_yaml
from pipeline.config.hydra.file_source import FILES_READ, CheckedFiles, nested, option_for
from pipeline.config.hydra.overrides import is_for_hydra
from pipeline.errors import InputError, folded, suggest, under_key

Choices = Mapping[str, str | None]

GROUPS = ("algo", "env", "search", "experiment")  # those in the defaults of conf/config.yaml
_SCHEMA_WARNING = r"\s*'hydra/launcher/submitit_\w+' is validated against"
_ALIASES = {"ppo_lstm": "recurrent_ppo"}  # RL Zoo's name
_OTHERWISE = {
    "algo": "For a class of your own, write algo=file.py:Class.",
    "env": "For any other env, write env.id={}.",
    "experiment": "For your own, give its path, or put it in DIR/experiment/ and add --config-dir DIR.",
    "search": "For a space of your own, write search.trials=30 and a range for each key.",
}


class Composer:
    """Uses no global Hydra instance, so it works inside a user's own Hydra app, and twice in one process."""

    def __init__(self, command: Command) -> None:
        self.command, self.files_read = command, list[Path]()
        self.folders = [_folder(name) for name in command.config_dirs]
        front = [_folder(command.config_path)] if command.config_path else []
        version.setbase("1.3")
        if not OmegaConf.has_resolver("now"):
            setup_globals()
        with _explained():
            self.folders += _search_path(command, [*front, CONF, *self.folders])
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
        """Returns the option that `name` stands for, in any letter case."""
        if name is None and group not in ("algo", "env"):
            return None
        if group == "experiment" and str(name).casefold().endswith((".yaml", ".yml")):
            if (file := Path(str(name)).expanduser()).is_file():
                return option_for(file)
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
        """Returns the overrides that make Hydra compose these choices."""
        chosen = {group: QuotedString(name, Quote.single) for group, name in choices.items() if name is not None}
        return [f"{'' if group in GROUPS else '+'}{group}={name.with_quotes()}" for group, name in chosen.items()]

    def words(self, choices: Choices) -> list[str]:
        return self.group_words(choices) + [word for word in self.command.overrides if is_for_hydra(word)]

    def config(self, choices: Choices, extra: Sequence[str] = (), mode: RunMode = RunMode.RUN) -> DictConfig:
        """Returns Hydra's whole config, its own `hydra` node included."""
        FILES_READ.set(self.files_read)
        with _explained():
            words = [*self.words(choices), *extra]
            return self.loader.load_configuration(self.command.config_name, words, mode)

    def values(self, choices: Choices) -> dict[str, Any]:
        """Returns what the files say, unresolved. A compose is slow, so each is done once."""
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


def _search_path(command: Command, folders: Sequence[Path]) -> Iterator[Path]:
    """Returns the folders of `hydra.searchpath`, which Hydra would read as YAML 1.1, and list no options from."""
    files = (folder / f"{command.config_name}.yaml" for folder in folders)
    hydra = next((nested(read_yaml(file)).get("hydra") for file in files if file.is_file()), None)
    entries = hydra.get("searchpath") or [] if isinstance(hydra, dict) else []
    for word in (word for word in command.overrides if word.lstrip("+").startswith("hydra.searchpath=")):
        entries = OverridesParser.create().parse_override(word).value()
    if not isinstance(entries, list):
        raise InputError.of("hydra.searchpath", "must be a list, such as [file://my_conf].")
    for entry in OmegaConf.create(entries):
        scheme, _, place = str(entry).rpartition("://")
        if scheme == "pkg":
            package, *inner = place.replace("/", ".").split(".")
            if not ((found := find_spec(package)) and found.submodule_search_locations):
                fix = "Install it, or write file://DIR."
                raise InputError.of("hydra.searchpath", f"there is no package {package}. {fix}")
            place = str(Path(next(iter(found.submodule_search_locations)), *inner))
        with under_key("hydra.searchpath"):
            yield from [_folder(place)] if scheme in ("", "file", "pkg") else []  # Hydra reads any other itself


def _folder(name: str) -> Path:
    folder = Path(name).expanduser().resolve()
    if not folder.is_dir():
        raise InputError(f"there is no config folder {name} (looking from {Path.cwd()}).")
    return folder
