"""What an entry of `eval.baselines` stands for."""

import re
from pathlib import Path

RANDOM = "random"


def is_rule(reference: str) -> bool:
    """Otherwise it is `RANDOM`, or a stored agent."""
    is_uri = reference.startswith(("runs:", "models:", "mlflow:"))
    return bool(re.fullmatch(r".+:\w+", reference)) and not (is_uri or Path(reference).exists())
