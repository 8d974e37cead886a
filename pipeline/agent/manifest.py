"""An agent folder's `manifest.json`, which describes and checksums everything else in the folder."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from pipeline.errors import AgentError, DamagedAgent, DamagedFile, PipelineError
from pipeline.fields import Spec
from pipeline.spec import EnvSpec, JobSpec, Source, wrappers_key
from pipeline.storage import formats, store

FILE = "manifest.json"
WRAPPER_STATE = "wrappers/state.safetensors"  # what the env's wrappers learned in training, if anything


class Stack(Spec):
    kind: Literal["stack"] = "stack"
    frames: int
    padding: Literal["zero", "reset"] = "zero"


class Normalize(Spec):
    """A step that normalises the observation's parts in `keys`. The means and variances are in the policy's tensors.

    A step whose tensors' names have a `prefix` replaces a `NormalizeObservation` wrapper that the env had in training.
    An `epsilon` of zero stands for `env.normalize.unit_free`.
    """

    kind: Literal["normalize"] = "normalize"
    keys: tuple[str, ...]
    clip: float
    epsilon: float
    prefix: str = ""


class PolicyManifest(Spec):
    """One policy. The spaces are the env's own; `preprocessing` runs in order, after the space adapter."""

    algo: str
    policy_class: str
    policy_kwargs: dict[str, Any]
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    preprocessing: tuple[Annotated[Stack | Normalize, Field(discriminator="kind")], ...]
    adds_masks: bool = False  # whether `policy_class` is extended to take action masks
    is_dueling: bool = False  # whether it is extended with a dueling head
    rescales_actions: bool = False  # whether the network acts from -1 to 1, whatever the bounds of `action_space`


class Manifest(Spec):
    """A stored agent's description. `mapping` pairs agent ids with policy names. A single agent has the id None."""

    env: EnvSpec
    sources: dict[str, Source]
    policies: dict[str, PolicyManifest]
    mapping: tuple[tuple[int | str | None, str], ...]
    step: int
    job: JobSpec | None
    weights_sha256: str

    @property
    def wrappers_key(self) -> str:
        return wrappers_key(self.env, self.sources)

    @property
    def policy_agents(self) -> dict[str, list[Any]]:
        return {name: [agent for agent, own in self.mapping if own == name] for name in self.policies}


def write_manifest(folder: Path, manifest: Manifest) -> None:
    """Writes the manifest. Call it last, since it records a checksum of every file that is in `folder` by then."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    content = store.to_strict_json(manifest.plain())
    content["files"] = {store.relative(path, folder): store.sha256(path.read_bytes()) for path in files}
    text = formats.to_json("agent", content | {"checksum": store.fingerprint(content)})
    (folder / FILE).write_text(text, encoding="utf-8", newline="")


def read_manifest(folder: Path) -> tuple[Manifest, dict[str, str]]:
    """Returns the folder's manifest, and the checksum of each other file."""
    path = folder / FILE

    def verify(written: formats.Content) -> None:
        if written.pop("checksum", None) != store.fingerprint(written):
            raise _altered(path)

    try:
        content = formats.read_json(path, "agent", verify)
    except PipelineError as error:
        raise (DamagedAgent if isinstance(error, DamagedFile) else AgentError)(str(error)) from None
    checksums = content.pop("files", {})
    try:
        return Manifest.model_validate(store.from_strict_json(content)), checksums
    except ValidationError as error:
        first = error.errors()[0]
        raise AgentError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None


def manifest_sha256(folder: Path) -> str:
    """Returns the manifest's hash, which identifies the whole agent, since the manifest checksums every other file."""
    return store.sha256(store.read_bytes(folder / FILE))


def read_files(folder: Path, checksums: dict[str, str]) -> dict[str, bytes]:
    contents = {}
    for name, checksum in checksums.items():
        path = folder / name
        if ".." in path.relative_to(folder).parts or not path.is_file():
            raise DamagedAgent(f"{path} is missing. Restore it from a copy, or use another checkpoint.")
        contents[name] = store.read_bytes(path)
        if store.sha256(contents[name]) != checksum:
            raise _altered(path)
    return contents


def damage_in(folder: Path) -> str | None:
    """Checks every file of an agent folder against its checksum. Returns what is wrong, or None."""
    try:
        read_files(folder, read_manifest(folder)[1])
    except (DamagedAgent, OSError) as error:
        return str(error)
    return None


def _altered(path: Path) -> DamagedAgent:
    fix = "Restore it from a copy, or use another checkpoint."
    return DamagedAgent(f"{path} does not match its checksum, so it was damaged or edited. {fix}")
