"""Saves an agent as a pyfunc model that loads wherever its requirements are installed."""

import re
import sys
import tempfile
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

import mlflow.pyfunc

from pipeline.agent.manifest import Manifest, read_manifest
from pipeline.storage import store
from pipeline.usercode import split
from pipeline.usercode.code import kept_name
from pipeline.usercode.scan import imported_by

AGENT_FOLDER = "agent"  # MLflow puts it under data/
_PACKAGE = Path(__file__).parents[1]
_LOADER = "pipeline.agent.pyfunc"
# Inferring them takes 13 s, and misses torch. Each one's module has its name, with _ in place of -.
_REQUIREMENTS = {"filelock", "gymnasium", "mlflow", "numpy", "pydantic", "safetensors", "scipy", "torch"}
_REQUIREMENTS |= {"stable-baselines3", "sb3-contrib"}


def save_model(agent: Path, folder: Path) -> None:
    """The model has a copy of the code that acts, under a name of its own.

    MLflow puts that copy first on the import path, where it must hide neither this package nor another model's.
    """
    sources = _sources()
    package = f"rl_pipeline_{store.fingerprint(sources)[:8]}"
    with tempfile.TemporaryDirectory() as scratch:
        for name, text in sources.items():
            renamed = re.sub(r"\bfrom pipeline\b", f"from {package}", text)
            store.write_text(Path(scratch, package, name), renamed, durable=False)
        (link := Path(scratch, AGENT_FOLDER)).symlink_to(agent)
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=_LOADER.replace("pipeline", package),
            data_path=str(link),
            code_paths=[str(Path(scratch, package))],
            pip_requirements=_requirements(agent),
        )


@cache
def _sources() -> dict[str, str]:
    """Returns the source of the loader and of our modules that it imports, by relative path."""
    found, pending = {"__init__.py": ""}, [_LOADER.removeprefix("pipeline")]
    while pending:
        if path := pending.pop().strip(".").replace(".", "/"):
            pending.append(path.rpartition("/")[0])
            for name in (f"{path}.py", f"{path}/__init__.py"):
                if name not in found and (file := _PACKAGE / name).is_file():
                    found[name] = file.read_text(encoding="utf-8")
                    for module, names in re.findall(r"from pipeline(\S*) import (\([^)]*|.*)", found[name]):
                        pending += (f"{module}.{each}" for each in re.findall(r"\w+", names))
    return found


def _requirements(agent: Path) -> list[str]:
    names, known = set(_REQUIREMENTS), {name.replace("-", "_") for name in _REQUIREMENTS}
    modules = {name.partition(".")[0] for name in _network_imports(read_manifest(agent)[0], agent)}
    if others := modules - known - sys.stdlib_module_names - {"pipeline", ""}:
        installed = metadata.packages_distributions()
        names.update(name for module in others for name in installed.get(module, ()))
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in sorted(names)]


def _network_imports(manifest: Manifest, agent: Path) -> Iterator[str]:
    """Yields the modules of the networks' classes, and those that the user's own network files import."""
    for policy in manifest.policies.values():
        classes = (policy.policy_kwargs.get(key) for key in ("activation_fn", "features_extractor_class"))
        for reference in filter(None, (policy.policy_class, *classes)):
            if source := manifest.sources.get(reference):
                for each in (source, *source.imports.values()):
                    yield from imported_by(agent / kept_name(each), "")
            else:
                yield split(reference)[0]
