"""What a job needs of a worker besides its files: libraries in the driver's versions, and secrets."""

import os
import platform
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path

from pipeline import provenance
from pipeline.spec import AlgoSpec, EnvSpec
from pipeline.storage import store
from pipeline.usercode import UserCode, split
from pipeline.usercode.scan import imported_by

_OWN = "rl-pipeline"


@dataclass(frozen=True)
class Needs:
    versions: Mapping[str, str]  # by distribution
    secrets: Sequence[str]

    @cached_property
    def resource(self) -> str:
        """The name of the Dask resource that a worker is given if it meets these needs."""
        return f"pipeline-{store.fingerprint([dict(self.versions), self.secrets])[:12]}"

    def faults_here(self) -> Iterator[str]:
        for package, wanted in self.versions.items():
            if (own := _version(package)) != wanted:
                yield f"it has {package} {own}, and the driver has {wanted}" if own else f"it lacks {package} {wanted}"
        yield from (f"it lacks the secret variable {name}" for name in self.secrets if name not in os.environ)


def versions_needed(env: EnvSpec, algo: AlgoSpec | None, code: UserCode, more: Sequence[str]) -> dict[str, str]:
    """Imports the code of a job and the references in `more`, to see which libraries they use. It runs in a child."""
    from pipeline.envs.make import EnvFactory, constructor_of
    from pipeline.learners import build

    constructor = constructor_of(EnvFactory(env, code).import_code()[0])
    references = filter(None, [*(build.references(env, algo) if algo else ()), *code.sources, *more])
    modules = {getattr(constructor, "__module__", ""), *(split(each)[0] for each in references)}
    for reference, source in code.sources.items():
        code.module(reference)
        files = (Path(each.path) for each in (source, *source.imports.values()))
        modules.update(name for file in files if file.exists() for name in imported_by(file, ""))
    packages = set(provenance.environment()["versions"])
    known = {package.replace("-", "_") for package in packages} | sys.stdlib_module_names | {"pipeline"}
    if others := ({name.partition(".")[0] for name in modules} & sys.modules.keys()) - known:
        installed = metadata.packages_distributions()
        packages.update(package for module in others for package in installed.get(module, ()))
    return {package: version for package in sorted(packages | {_OWN}) if (version := _version(package))}


def _version(package: str) -> str | None:
    """Leaves out what may differ without harm: Python's patch level, and the build of a package such as torch."""
    if package == "python":
        return platform.python_version().rpartition(".")[0]
    if package == _OWN:
        return f"with the code {_code_hash()}"
    return (version := provenance.version_of(package)) and version.partition("+")[0]


@cache
def _code_hash() -> str:
    """Two checkouts of this package may have one version number."""
    return store.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[2].rglob("*.py")))))[:8]
