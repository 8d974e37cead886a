"""What an entry of `eval.baselines` or `eval.opponents` stands for."""

import re
from pathlib import Path

from pipeline.agent.manifest import FILE, manifest_sha256
from pipeline.errors import AgentError

RANDOM = "random"
_DIGITS = 12


def is_rule(reference: str) -> bool:
    """Otherwise it is `RANDOM`, or a stored agent."""
    is_uri = reference.startswith(("runs:", "models:", "mlflow:"))
    return bool(re.fullmatch(r".+:\w+", reference)) and not (is_uri or Path(reference).exists())


def is_stored_agent(reference: str) -> bool:
    return reference != RANDOM and not is_rule(reference)


def pinned(folder: Path, sha256: str) -> str:
    return f"{folder}@{sha256[:_DIGITS]}"


def pinned_folder(reference: str) -> Path | None:
    """That of a reference from `pinned`, if it still holds the same agent. None for any other reference."""
    if not (match := re.fullmatch(rf"(/.+)@([0-9a-f]{{{_DIGITS}}})", reference)):
        return None
    if not Path(match[1], FILE).is_file() or not manifest_sha256(Path(match[1])).startswith(match[2]):
        raise AgentError(f"{match[1]} is no longer the agent that it was at launch. Restore it, or name it again.")
    return Path(match[1])
