"""The typed schema of the config, with its defaults, and the identities that follow from it.

Below `config/` and `sweep/`, code sees only these frozen values.
"""

import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, ConfigDict, Field, PlainValidator, field_validator

from pipeline.fields import Calls, Count, Episodes, Fraction, Kwargs, Names, Natural, Positive, Spec, Text
from pipeline.seeds import MAX_ENVS
from pipeline.store import fingerprint, slug

AgentId = int | str
TEAM = "team"  # as `eval.score`: every agent's return counts
REWARDS_CANCEL = (
    "the agents' rewards cancel, so the team's score says nothing about skill. Give each side a policy of its own "
    "(policies=separate, or a map), and name one with eval.score."
)


def _policies(value: Any) -> str | dict[str, list[AgentId]]:
    if value in ("auto", "shared", "separate"):
        return value
    if not (isinstance(value, dict) and value):
        raise ValueError("must be auto, shared, separate, or a map such as {red:[0,1],blue:[2]}")
    policy_agents = {str(name): list(ids) if isinstance(ids, list | tuple) else [ids] for name, ids in value.items()}
    if not all(re.fullmatch(r"[\w-]{1,50}", name) for name in policy_agents):
        raise ValueError("must name each policy with at most 50 letters, digits, _ and -")
    if len({TEAM, *map(str.casefold, policy_agents)}) <= len(value):
        raise ValueError(f"must have names that differ from {TEAM} and from each other, in any letter case")
    if not all(ids and all(type(each) in (int, str) for each in ids) for ids in policy_agents.values()):
        raise ValueError("must give each policy a list of agent ids, which are text or whole numbers")
    return policy_agents


def _auto_or_flag(value: Any) -> str | bool:
    if value != "auto" and not isinstance(value, bool):
        raise ValueError("must be auto, true or false")
    return value


Policies = Annotated[Any, PlainValidator(_policies)]
Instances = Literal["auto", "many", "per_process", "one"]  # each is stricter than the last
Order = Literal["auto", "independent", "sequential", "seeded_once"]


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
    info_keys: Names = ()
    n_envs: Annotated[Count, Field(le=MAX_ENVS)] = 1
    vec: Literal["auto", "dummy", "subproc"] = "auto"
    instances: Instances = "auto"
    normalize: NormalizeSpec | None = None
    frame_stack: Annotated[Count, Field(le=1024), BeforeValidator(lambda n: 1 if n is None else n)] = 1

    @field_validator("normalize", mode="before")
    @classmethod
    def _flag_or_settings(cls, value: Any) -> Any:
        return NormalizeSpec() if value is True else None if value is False else value

    @property
    def needs_own_process(self) -> bool:
        """`auto` is left only in what was stored before the check could settle it."""
        return self.instances in ("per_process", "one")


def calls(entries: Calls) -> list[tuple[str, dict[str, Any]]]:
    """Each entry's reference and kwargs."""
    maps: list[dict[str, Any]] = [{entry: {}} if isinstance(entry, str) else entry for entry in entries]
    return [call for entry in maps for call in entry.items()]


def env_family(env_id: str) -> str | None:
    """Ids that come from one package, and share their presets."""
    if re.search(r"^ALE/|(NoFrameskip|Deterministic|-ram)-v[045]$", env_id):
        return "atari"
    if env_id.startswith("mpe/"):
        return "mpe"
    return "minigrid" if env_id.startswith(("MiniGrid-", "BabyAI-")) else None


class AlgoSpec(Spec):
    """The algorithm. Its other constructor arguments are extra fields, typed in `config.arguments`."""

    model_config = ConfigDict(extra="allow")

    name: Text
    policy: Text = "auto"
    policy_kwargs: Kwargs = {}
    use_masks: Annotated[Any, PlainValidator(_auto_or_flag)] = "auto"  # the check makes it true, or else it is off

    @property
    def arguments(self) -> dict[str, Any]:
        is_its_own = ":" in self.name and self.use_masks != "auto"  # a user's class may have such an argument
        return dict(self.model_extra or {}) | ({"use_masks": self.use_masks} if is_its_own else {})

    @property
    def adds_masks(self) -> bool:
        """To an algorithm that has none of its own."""
        return self.use_masks is True and ":" not in self.name and self.name != "maskable_ppo"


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
    score: Text = TEAM
    order: Order = "auto"

    @property
    def is_sequential(self) -> bool:
        return self.order in ("sequential", "seeded_once")


class TrackingSpec(Spec):
    uri: Text | None = None
    experiment: Text | None = None


class SearchSpec(Spec):
    """There is a search if `trials` is set. `spaces` has, by algorithm, keys with ranges as people type them."""

    trials: Annotated[Count, Field(le=10_000)] | None = None
    batch: Count = 6
    prune: bool = True
    finalists: Count = 3
    fresh_seeds: Annotated[Count, Field(ge=2, le=1000)] = 5
    seed: Natural = 0
    spaces: Annotated[dict[str, dict[str, str]], BeforeValidator(lambda value: value or {})] = {}


class SweepSpec(Spec):
    """The keys that belong to a whole sweep rather than to one of its jobs."""

    output_dir: Text = "outputs"
    name: Text | None = None
    n_jobs: Count | None = None
    tracking: TrackingSpec = TrackingSpec()
    search: SearchSpec = SearchSpec()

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
    """The conditions that agents are scored under. Nothing is ranked across tasks.

    `instances`, `variables` and `eval.order` say how its env must be run, and are no part of its `key`.
    """

    id: str
    kwargs: Kwargs
    max_episode_steps: int | None
    eval: EvalSpec
    sources: dict[str, Source]
    opponents: tuple[str, ...] = ()  # by `weights_sha256`: who plays the agents that `eval.score` leaves out
    instances: Instances = "auto"
    variables: dict[str, str] = {}

    @classmethod
    def of(
        cls, env: EnvSpec, settings: EvalSpec, sources: dict[str, Source], variables: dict[str, str] | None = None
    ) -> "Task":
        settled = {"env_kwargs": {}, "max_episodes": max(settings.episodes, settings.max_episodes)}
        return cls(
            id=env.id,
            kwargs=env.kwargs | settings.env_kwargs,
            max_episode_steps=env.max_episode_steps,
            eval=settings.replace(**settled),
            sources={key: source for key, source in sources.items() if key == env.id},
            instances=env.instances,
            variables=variables or {},
        )

    def replace(self, **changes: Any) -> "Task":
        """A copy would keep the cached `key`."""
        return Task(**{name: getattr(self, name) for name in Task.model_fields} | changes)

    def against(self, opponents: Iterable[str]) -> "Task":
        return self.replace(opponents=tuple(opponents))

    def env_under(self, own: EnvSpec) -> EnvSpec:
        """Its env, under the wrappers of an agent's `own`."""
        return own.replace(**self.plain(include={"id", "kwargs", "max_episode_steps", "instances"}))

    @cached_property
    def key(self) -> str:
        left_out = {"sources": True, "instances": True, "variables": True, "eval": {"order"}}
        return fingerprint(_by_content(self.plain(exclude=left_out, exclude_defaults=True), self.sources))[:12]

    @property
    def procedure(self) -> str:
        """Tells apart scores that have the same `key`, but were played in another way. Empty for the usual one."""
        own_process, order = self.instances in ("per_process", "one"), self.eval.is_sequential and self.eval.order
        return fingerprint([own_process, order, self.variables])[:12] if own_process or order or self.variables else ""

    @property
    def short_id(self) -> str:
        return _short_id(self.id)

    @property
    def model_name(self) -> str:
        """Its name in MLflow's registry: the env's alone under default conditions, else with the key."""
        is_default = self.key == Task.of(EnvSpec(id=self.id), EvalSpec(), {}).key and slug(self.id) == self.id
        return self.id if is_default else f"{slug(self.short_id)}-{self.key[:8]}"


class JobSpec(Spec):
    """Everything about one job. `sources` maps each reference to the user's own code to its file."""

    FOUND: ClassVar = ("variables", "sources", "start")  # the user sets none of them under these names

    seed: Natural = 0
    preset: Text = "auto"
    algo: AlgoSpec
    env: EnvSpec = EnvSpec()
    policies: Policies = "auto"
    train: TrainSpec = TrainSpec()
    eval: EvalSpec = EvalSpec()
    variables: dict[str, str] = {}  # those of `hydra.job.env_set` that are no secrets
    sources: dict[str, Source] = {}
    start: Source | None = None  # the agent folder that `train.init_from` stood for, and its manifest's hash

    def config(self, **options: Any) -> dict[str, Any]:
        """The values that affect the weights, less the seed."""
        has_masks = self.algo.adds_masks or "use_masks" in self.algo.arguments
        return {
            "algo": self.algo.plain(exclude=set() if has_masks else {"use_masks"}),
            "env": self.env.plain(exclude={"vec", "instances", "info_keys"}, **options),
            "train": self.train.plain(exclude={"checkpoint_every", "timeout"}, **options),
            **self.plain(include={"policies"}, exclude_defaults=True),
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
    def workers(self) -> int:
        """How many processes compute its gradients."""
        return 1 if ":" in self.algo.name else self.algo.arguments.get("workers", 1)

    def with_timeout(self, timeout: float | None) -> "JobSpec":
        return self.replace(train=self.train.replace(timeout=timeout))

    @property
    def task(self) -> Task:
        return Task.of(self.env, self.eval, self.sources, self.variables)


def flattened(values: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under the dotted keys that people type."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        flat |= flattened(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def _short_id(env_id: str) -> str:
    return env_id.rpartition(":")[2]
