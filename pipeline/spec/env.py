"""The settings of an env, and the records of the user's files behind it."""

import re
from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from pipeline.fields import Calls, Count, Fraction, Kwargs, Names, Positive, Real, Spec, Text
from pipeline.seeds import MAX_BATCH
from pipeline.storage.store import fingerprint

Instances = Literal["auto", "many", "per_process", "one"]  # each is stricter than the last
SENSORS = ("SensorNoise", "SensorDelay")
OWN_PROCESS = ("per_process", "one")  # `auto` is left only in what was stored before the check could settle it


def strictest(kind: Any, values: Iterable[Any]) -> Any:
    """Returns the strictest of the values. `kind` is a `Literal` that lists its values from least to most strict."""
    return max(values, key=get_args(kind).index)


class Source(Spec):
    """A file of the user's own code as it was at launch, with those that it imports, by module name."""

    path: str
    sha256: str
    imports: dict[str, "Source"] = {}

    @property
    def digest(self) -> str:
        return fingerprint([self.sha256, {name: source.sha256 for name, source in self.imports.items()}])


class DataRecord(Spec):
    """The hashes of a job's data at launch, by path. `defaults` are those of its env's constructor that name data.

    Without `is_keyed`, as in the sweeps of a release that did not hash data, they are no part of any identity.
    """

    is_keyed: bool = False
    defaults: Kwargs = {}
    training: dict[str, str] = {}
    validation: dict[str, str] = {}
    evaluation: dict[str, str] = {}  # validation's and the test's


def in_order(hashes: dict[str, str]) -> list[str]:
    """Returns the hashes alone, in the order of their paths, so that two files cannot change places unnoticed."""
    return [hashes[name] for name in sorted(hashes)]


def _schedules(curriculum: Any) -> Any:
    for name, points in curriculum.items():
        are_pairs = isinstance(points, list) and points and all(isinstance(p, list) and len(p) == 2 for p in points)
        steps = [step for step, _ in points] if are_pairs else [-1]
        if not all(type(step) in (int, float) and step >= 0 for step in steps) or steps != sorted(set(steps)):
            raise ValueError(f"must give {name} a list of [step, value] with rising steps, such as [[0,1],[5e4,2]]")
    return curriculum


def _ranges(ranges: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
    for name in (name for name, (low, high) in ranges.items() if low > high):
        raise ValueError(f"must give {name} a range as [low,high]")
    return ranges


class NormalizeSpec(Spec):
    norm_obs: bool = True
    norm_reward: bool = True
    norm_obs_keys: tuple[str, ...] | None = None
    clip_obs: Positive = 10.0
    clip_reward: Positive = 10.0
    gamma: Fraction | None = None  # the algorithm's, unless set
    unit_free: bool = False


class EnvSpec(Spec):
    id: Text = "CartPole-v1"
    kwargs: Kwargs = {}
    wrappers: Calls = ()
    max_episode_steps: Count | None = None
    info_keys: Names = ()
    data: Names = ()
    outputs: Names = ()
    curriculum: Annotated[Kwargs, AfterValidator(_schedules)] = {}
    n_envs: Annotated[Count, Field(le=MAX_BATCH)] = 1
    vec: Literal["auto", "dummy", "subproc", "native"] = "auto"  # the check makes it native for a batched env
    instances: Instances = "auto"
    normalize: NormalizeSpec | None = None
    frame_stack: Annotated[Count, Field(le=1024), BeforeValidator(lambda n: 1 if n is None else n)] = 1
    frame_stack_padding: Literal["zero", "reset"] = "zero"
    rescale_actions: bool = False
    randomize: Annotated[dict[str, tuple[Real, Real]], BeforeValidator(lambda v: v or {}), AfterValidator(_ranges)] = {}
    observation_names: Names = ()
    action_names: Names = ()

    @field_validator("normalize", mode="before")
    @classmethod
    def _flag_or_settings(cls, value: Any) -> Any:
        return NormalizeSpec() if value is True else None if value is False else value

    @field_validator("frame_stack_padding")
    @classmethod
    def _needs_a_stack(cls, padding: str, info: ValidationInfo) -> str:
        if padding != "zero" and info.data.get("frame_stack") == 1:
            raise ValueError("has nothing to pad unless env.frame_stack is 2 or more. Raise that, or make this zero")
        return padding

    @property
    def is_native(self) -> bool:
        return self.vec == "native"

    @property
    def sensors(self) -> Calls:
        """The wrappers that simulate the env's sensors. They are part of the plant, so a rule has them too."""
        return tuple(takewhile(lambda entry: calls((entry,))[0][0] in SENSORS, self.wrappers))

    @property
    def needs_own_process(self) -> bool:
        return self.instances in OWN_PROCESS


def calls(entries: Calls) -> list[tuple[str, dict[str, Any]]]:
    """Returns each entry's reference and kwargs."""
    maps: list[dict[str, Any]] = [{entry: {}} if isinstance(entry, str) else entry for entry in entries]
    return [call for entry in maps for call in entry.items()]


def env_family(env_id: str) -> str | None:
    """Returns the env's family, or None. A family's ids come from one package, and share their presets."""
    if re.search(r"^ALE/|(NoFrameskip|Deterministic|-ram)-v[045]$", env_id):
        return "atari"
    if env_id.startswith("mpe/"):
        return "mpe"
    return "minigrid" if env_id.startswith(("MiniGrid-", "BabyAI-")) else None


def by_content(value: Any, sources: dict[str, Source]) -> Any:
    """Returns `value` with each user's file named by its content's hash, so that its location does not matter."""
    if isinstance(value, dict):
        return {by_content(key, sources): by_content(item, sources) for key, item in value.items()}
    if isinstance(value, list):
        return [by_content(item, sources) for item in value]
    if isinstance(value, str) and (source := sources.get(value)):
        return f"{source.digest}:{value.rpartition(':')[2]}"
    return value


def wrappers_key(env: EnvSpec, sources: Mapping[str, Source]) -> str:
    """Returns a hash of the env's wrappers. Agents with the same hash see an env in the same way."""
    return fingerprint(by_content(env.plain()["wrappers"], dict(sources)))


def short_id(env_id: str) -> str:
    return env_id.rpartition(":")[2]
