"""The typed schema of the config, with its defaults, and the identities that follow from it.

Below `config/` and `sweep/`, code sees only these frozen values.
"""

import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
)
from pydantic_core import ErrorDetails

from pipeline.errors import InputError
from pipeline.seeds import MAX_ENVS, MAX_EPISODES
from pipeline.store import fingerprint, slug


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _listed(value: Any) -> Any:
    return () if value is None else [value] if isinstance(value, str | dict) else value


def _plain(value: Any) -> Any:
    """Refuses what YAML can express but an agent's manifest cannot, such as dates and bytes."""
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(f"may hold only text, numbers, flags, lists and maps, not {type(value).__name__} values")


Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_a_flag)]
Count = Annotated[Whole, Field(ge=1)]
Natural = Annotated[Whole, Field(ge=0)]
Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Episodes = Annotated[Count, Field(le=MAX_EPISODES)]
Text = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
Kwargs = Annotated[
    dict[str, Any], BeforeValidator(lambda value: {} if value is None else value), AfterValidator(_plain)
]
Calls = Annotated[tuple[str | dict[str, Kwargs], ...], BeforeValidator(_listed)]  # each `Name`, or `{Name: kwargs}`


class Spec(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    def plain(self, **options: Any) -> dict[str, Any]:
        return _plain(self.model_dump(**options))


S = TypeVar("S", bound=Spec)


class Source(Spec):
    """A file of the user's own code as it was at launch, with those that it imports, by module name."""

    path: str
    sha256: str
    imports: dict[str, "Source"] = {}

    @property
    def digest(self) -> str:
        return fingerprint([self.sha256, {name: source.sha256 for name, source in self.imports.items()}])


class NormalizeSpec(Spec):
    norm_obs: bool = True
    norm_reward: bool = True
    norm_obs_keys: tuple[str, ...] | None = None
    clip_obs: Positive = 10.0
    clip_reward: Positive = 10.0
    gamma: Fraction | None = None  # the algorithm's, unless set


class EnvSpec(Spec):
    id: Text = "CartPole-v1"
    kwargs: Kwargs = {}
    wrappers: Calls = ()
    max_episode_steps: Count | None = None
    info_keys: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    n_envs: Annotated[Count, Field(le=MAX_ENVS)] = 1
    vec: Literal["auto", "dummy", "subproc"] = "auto"
    normalize: NormalizeSpec | None = None
    frame_stack: Annotated[Count, Field(le=1024), BeforeValidator(lambda n: 1 if n is None else n)] = 1

    @field_validator("normalize", mode="before")
    @classmethod
    def _flag_or_settings(cls, value: Any) -> Any:
        return NormalizeSpec() if value is True else None if value is False else value


def calls(entries: Calls) -> list[tuple[str, dict[str, Any]]]:
    """Each entry's reference and kwargs."""
    maps: list[dict[str, Any]] = [{entry: {}} if isinstance(entry, str) else entry for entry in entries]
    return [call for entry in maps for call in entry.items()]


def env_family(env_id: str) -> str | None:
    """Ids that come from one package, and share their presets."""
    if re.search(r"^ALE/|(NoFrameskip|Deterministic|-ram)-v[045]$", env_id):
        return "atari"
    return "minigrid" if env_id.startswith(("MiniGrid-", "BabyAI-")) else None


class AlgoSpec(Spec):
    """The algorithm. Its other constructor arguments are extra fields, typed in `config.arguments`."""

    model_config = ConfigDict(extra="allow")

    name: Text
    policy: Text = "auto"
    policy_kwargs: Kwargs = {}

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class TrainSpec(Spec):
    total_timesteps: Count = 100_000
    checkpoint_every: Count | None = None
    engine: Literal["auto", "fused", "sb3"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    timeout: Positive | None = None
    callbacks: Calls = ()
    init_from: Text | None = None


class EvalSpec(Spec):
    episodes: Episodes = 10
    max_episodes: Episodes = 100
    test_episodes: Episodes = 100
    env_kwargs: Kwargs = {}
    deterministic: bool = True
    max_episode_steps: Count | None = None
    seed: Natural = 0


class TrackingSpec(Spec):
    uri: Text | None = None
    experiment: Text | None = None


class SweepSpec(Spec):
    """The keys that belong to a whole sweep rather than to one of its jobs."""

    output_dir: Text = "outputs"
    name: Text | None = None
    n_jobs: Count | None = None
    tracking: TrackingSpec = TrackingSpec()

    @field_validator("name")
    @classmethod
    def _one_folder(cls, name: str | None) -> str | None:
        if name is None:
            return None
        if "/" in name or not name.isprintable() or name.startswith(".") or len(name.encode()) > 200:
            raise ValueError("must be a folder name of at most 200 bytes, with no / and no leading dot")
        if name == "artifacts" or name.startswith("mlflow.db"):
            raise ValueError("must differ from the names of MLflow's files (artifacts, mlflow.db)")
        return name

    @property
    def root(self) -> Path:
        return Path(self.output_dir).expanduser().resolve()


def _by_content(value: Any, sources: dict[str, Source]) -> Any:
    """`value` with references to the user's files spelt by content, so that their location is no matter."""
    if isinstance(value, dict):
        return {_by_content(key, sources): _by_content(item, sources) for key, item in value.items()}
    if isinstance(value, list):
        return [_by_content(item, sources) for item in value]
    if isinstance(value, str) and (source := sources.get(value)):
        return f"{source.digest}:{value.rpartition(':')[2]}"
    return value


class Task(Spec):
    """The conditions that agents are scored under. Nothing is ranked across tasks."""

    id: str
    kwargs: Kwargs
    max_episode_steps: int | None
    eval: EvalSpec
    sources: dict[str, Source]

    @classmethod
    def of(cls, env: EnvSpec, settings: EvalSpec, sources: dict[str, Source]) -> "Task":
        settled = {"env_kwargs": {}, "max_episodes": max(settings.episodes, settings.max_episodes)}
        return cls(
            id=env.id,
            kwargs=env.kwargs | settings.env_kwargs,
            max_episode_steps=env.max_episode_steps,
            eval=settings.model_copy(update=settled),
            sources={key: source for key, source in sources.items() if key == env.id},
        )

    @cached_property
    def key(self) -> str:
        return fingerprint(_by_content(self.plain(exclude={"sources"}, exclude_defaults=True), self.sources))[:12]

    @property
    def short_id(self) -> str:
        return _short_id(self.id)

    @property
    def model_name(self) -> str:
        """Its name in MLflow's registry: the env's alone under default conditions, else with the key."""
        is_default = self == Task.of(EnvSpec(id=self.id), EvalSpec(), {}) and slug(self.id) == self.id
        return self.id if is_default else f"{slug(self.short_id)}-{self.key[:8]}"


class JobSpec(Spec):
    """Everything about one job. `sources` maps each reference to the user's own code to its file."""

    FOUND: ClassVar = ("sources", "start")  # by the check; the user sets neither

    seed: Natural = 0
    preset: Text = "auto"
    algo: AlgoSpec
    env: EnvSpec = EnvSpec()
    train: TrainSpec = TrainSpec()
    eval: EvalSpec = EvalSpec()
    sources: dict[str, Source] = {}
    start: Source | None = None  # the agent folder that `train.init_from` stood for, and its manifest's hash

    def config(self, **options: Any) -> dict[str, Any]:
        """The values that affect the weights, less the seed."""
        return {
            "algo": self.algo.plain(),
            "env": self.env.plain(exclude={"vec", "info_keys"}, **options),
            "train": self.train.plain(exclude={"checkpoint_every", "timeout"}, **options),
        }

    @property
    def config_key(self) -> str:
        """Defaults are left out, so that a key added in a later release renames no stored job."""
        config = self.config(exclude_defaults=True)
        if self.start:
            config["train"]["init_from"] = self.start.sha256
        return fingerprint(_by_content(config, self.sources))[:12]

    @property
    def name(self) -> str:
        """Readable, and unique to the config and the seed."""
        return f"{slug(_short_id(self.algo.name))}-{slug(_short_id(self.env.id))}-{self.config_key[:8]}-seed{self.seed}"

    @property
    def task(self) -> Task:
        return Task.of(self.env, self.eval, self.sources)


def flattened(values: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under the dotted keys that people type."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        flat |= flattened(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def _short_id(env_id: str) -> str:
    return env_id.rpartition(":")[2]


def validated(model: type[S], **values: Any) -> S:
    """A spec from the arguments of a Python call."""
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        raise InputError(*(f"{error['loc'][0]}: {explain(error)}" for error in failure.errors())) from None


def explain(error: ErrorDetails) -> str:
    """One of pydantic's complaints, in the words of a config's author."""
    message = error["msg"].removeprefix("Value error, ").split(", unable to parse")[0].split(", got a")[0]
    for theirs, ours in _WORDING:
        message = re.sub(theirs, ours, message)
    return f"{message}, not {error['input']!r}."


_WORDING = [
    (r"^\w+ should", "must"),
    (r"greater than or equal to", "at least"),
    (r"less than or equal to", "at most"),
    (r"a valid integer", "a whole number"),
    (r"a valid boolean.*", "true or false"),
    (r"a valid dictionary.*", "a map such as {key: value}"),
    (r"a valid (tuple|list)", "a list such as [a,b]"),
    (r"a valid string", "text"),
    (r"a valid ", "a "),
]
