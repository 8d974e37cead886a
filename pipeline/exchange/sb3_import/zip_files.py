"""Finds what belongs to an SB3 zip: its normalisation statistics, and RL Zoo's record of its run."""

import re
from pathlib import Path
from typing import Any

import yaml

from pipeline.errors import AgentError

_STATISTICS = re.compile(r"[-_.]?vec[-_]?norm(ali[sz]e)?[-_.]?", re.IGNORECASE)


class _ZooLoader(yaml.SafeLoader):
    """Reads RL Zoo's YAML, which holds Python objects. An OrderedDict becomes a dict, and no other object is built."""


def _construct(loader: yaml.SafeLoader, suffix: str, node: Any) -> Any:
    if suffix.endswith("collections.OrderedDict"):
        return dict(*loader.construct_sequence(node, deep=True))
    return loader.construct_sequence(node, deep=True) if suffix == "tuple" else None


_ZooLoader.add_multi_constructor("tag:yaml.org,2002:python/", _construct)


def zoo_record(file: Path) -> dict[str, Any]:
    """Returns an RL Zoo run's hyperparameters, with its command's `env` and `env_kwargs`, or {} for a plain zip."""
    # A download from Hugging Face has the files beside the zip. The third one tells them from anyone else's.
    is_from_hub = all(file.with_name(f"{name}.yml").exists() for name in ("args", "config", "env_kwargs"))
    for arguments_file in [file.with_name("args.yml")] if is_from_hub else sorted(file.parent.glob("*/args.yml")):
        try:
            config = yaml.load(arguments_file.with_name("config.yml").read_bytes(), _ZooLoader)
            arguments = yaml.load(arguments_file.read_bytes(), _ZooLoader)
            kwargs = config.get("env_kwargs") if isinstance(config.get("env_kwargs"), dict) else {}
            return config | {"env": arguments["env"], "env_kwargs": kwargs | (arguments.get("env_kwargs") or {})}
        except (OSError, yaml.YAMLError, LookupError, TypeError, AttributeError) as error:
            raise AgentError(f"RL Zoo's files in {arguments_file.parent} cannot be read: {error}") from None
    return {}


def own_statistics(file: Path) -> Path | None:
    """Finds statistics named after the zip, such as `model_vecnormalize_500_steps.pkl` for `model_500_steps.zip`."""

    def letters(name: str) -> str:
        return re.sub(r"[-_.]", "", name)

    pickles = sorted(file.parent.glob("*.pkl"))
    return next((p for p in pickles if letters(_STATISTICS.sub("", p.stem)) == letters(file.stem)), None)


def shared_statistics(file: Path) -> Path | None:
    """Finds the statistics for the zip's whole folder, such as `vecnormalize.pkl` there or in RL Zoo's subfolder."""
    zoo = [path.with_name("vecnormalize.pkl") for path in file.parent.glob("*/args.yml")]
    found = [p for p in (*file.parent.glob("*.pkl"), *zoo) if _STATISTICS.fullmatch(p.stem) and p.exists()]
    if len(found) > 1:
        fix = f"Copy the right one to {file.stem}_vecnormalize.pkl."
        raise AgentError(f"its statistics could be {' or '.join(sorted(map(str, found)))}. {fix}")
    return found[0] if found else None
