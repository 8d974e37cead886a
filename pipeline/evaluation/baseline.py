"""Works out what an entry of `eval.baselines` or `eval.opponents` stands for."""

import os
import re
from pathlib import Path

from pipeline.agent.manifest import FILE, manifest_sha256
from pipeline.errors import AgentError

RANDOM = "random"
_DIGITS = 12
_PINNED = re.compile(rf"(/.+)@([0-9a-f]{{{_DIGITS}}})")


def is_rule(reference: str) -> bool:
    """Returns whether the reference names a rule, rather than `RANDOM` or a stored agent."""
    is_uri = reference.startswith(("runs:", "models:", "mlflow:"))
    return bool(re.fullmatch(r".+:\w+", reference)) and not (is_uri or Path(reference).exists())


def is_stored_agent(reference: str) -> bool:
    return reference != RANDOM and not is_rule(reference)


def pinned(folder: Path, sha256: str) -> str:
    return f"{folder}@{sha256[:_DIGITS]}"


def pinned_hash(reference: str) -> str | None:
    """Returns the start of the agent's hash in a reference from `pinned`, and None for any other reference."""
    return match[2] if (match := _PINNED.fullmatch(reference)) else None


def pinned_folder(reference: str, near: Path | None = None) -> Path | None:
    """Returns the folder of a reference from `pinned`, and None for any other reference.

    The reference is part of a task's identity, so its path stays as it was written. If the agent is no longer there,
    it is looked for at each ending of that path, from the folders above `near` and above the current one.
    """
    if not (match := _PINNED.fullmatch(reference)):
        return None
    parts, starts = Path(match[1]).parts, [near or Path.cwd(), Path.cwd()]
    homes = dict.fromkeys(home for start in starts for home in (start, *start.parents))
    for folder in (home.joinpath(*parts[first:]) for first in range(len(parts)) for home in homes):
        if os.path.isfile(folder / FILE) and manifest_sha256(folder).startswith(match[2]):  # noqa: PTH113 (never raises)
            return folder
    raise AgentError(f"{match[1]} is no longer the agent that it was at launch. Restore it, or name it again.")
