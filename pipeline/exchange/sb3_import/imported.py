"""What goes to and comes from the import of a zip. The driver reads these without loading torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class ImportRequest:
    """A zip to import into `folder`. `env` and `policy_kwargs` hold only what the user gave."""

    file: Path
    folder: Path
    env: dict[str, Any]
    policy_kwargs: dict[str, Any]


@dataclass(frozen=True)
class Imported:
    settings: dict[str, Any]
    seed: int | None
    budget: int
    shares_statistics: bool
