"""What the user asked for. This module is light, so that `--help` can use it."""

from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
# A wheel carries `conf` inside the package; a checkout has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


@dataclass(frozen=True)
class Command:
    overrides: tuple[str, ...] = ()
    multirun: bool = False
    config_dirs: tuple[str, ...] = ()
    config_path: str | None = None
    config_name: str = "config"

    @property
    def words(self) -> tuple[str, ...]:
        """These words, after `python -m pipeline`, ask for the same again."""
        flags = ["-m"] if self.multirun else []
        for folder in self.config_dirs:
            flags += ["--config-dir", folder]
        if self.config_path:
            flags += ["--config-path", self.config_path]
        if self.config_name != "config":
            flags += ["--config-name", self.config_name]
        return (*flags, *self.overrides)

    @classmethod
    def of(cls, arguments: Namespace) -> "Command":
        files = tuple(arguments.config_dir), arguments.config_path, arguments.config_name.removesuffix(".yaml")
        return cls(tuple(arguments.overrides), arguments.multirun, *files)
