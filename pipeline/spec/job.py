"""Everything about one job, and the identity that follows from it."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field, PlainValidator, model_serializer, model_validator

from pipeline.fields import Calls, Count, Fraction, Kwargs, Names, Natural, Positive, Real, Spec, Text
from pipeline.spec.env import DataRecord, EnvSpec, Source, by_content, in_order, short_id
from pipeline.spec.task import ONLY_FOR_TEST, TEAM, EvalSpec, Task
from pipeline.spec.traits import ALGORITHMS, DQN_EXTENSIONS, Subclass, Traits, is_users_class, traits_of
from pipeline.storage.store import fingerprint, slug
from pipeline.storage.workspace import relocated

AgentId = int | str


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


CHECKPOINTS = 10  # of a job, by default


class AlgoSpec(Spec):
    """The algorithm. Its other constructor arguments are extra fields, typed in `algos.arguments`."""

    model_config = ConfigDict(extra="allow")

    name: Text
    policy: Text = "auto"
    policy_kwargs: Kwargs = {}
    use_masks: Annotated[Any, PlainValidator(_auto_or_flag)] = "auto"  # the check makes it true, or else it is off
    critic: Any = "own"  # or central; the check sees to that, since a user's class may have such an argument
    subclass: Subclass | None = None  # the check fills it in for a user's class; earlier releases stored none

    @model_serializer(mode="wrap")
    def _list_defaults(self, serialize: Any) -> Any:
        """Writes a subclass's defaults among its arguments, so that a stored config lists them all."""
        values = serialize(self)
        if not (found := values.pop("subclass", None)):
            return values
        return values | {k: v for k, v in found.get("defaults", {}).items() if k not in values} | {"subclass": found}

    @model_validator(mode="before")
    @classmethod
    def _drop_defaults(cls, values: Any) -> Any:
        """Undoes `_list_defaults`. A value that was edited in the file stays, as one that the user has set."""
        if not (isinstance(values, dict) and isinstance(found := values.get("subclass"), dict)):
            return values
        defaults = found.get("defaults", {})
        return {
            key: value for key, value in values.items() if key not in defaults or repr(value) != repr(defaults[key])
        }

    @property
    def traits(self) -> Traits:
        return traits_of(self.name, self.subclass)

    @property
    def is_method(self) -> bool:
        """Whether it is a user's subclass of `pipeline.methods`, which is configured as its parent is."""
        return self.subclass is not None and self.subclass.is_method

    @property
    def is_plain_subclass(self) -> bool:
        return is_users_class(self.name) and not self.is_method

    @property
    def implementation(self) -> str:
        """The name by which engines know it. A class that derives from `pipeline.methods` has its parent's."""
        return (self.traits.runs_as if self.is_method or self.name in ALGORITHMS else None) or self.name

    @property
    def has_hooks(self) -> bool:
        """Whether its class derives from `pipeline.methods`, be it the user's or ours."""
        return self.implementation != self.name

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments that are passed to the constructor. For a plain subclass, those are the ones that were set."""
        arguments = {key: value for key, value in (self.model_extra or {}).items() if key not in self.extension_keys}
        if self.is_plain_subclass and self.use_masks != "auto" and self.traits.masks == "own":
            arguments["use_masks"] = self.use_masks
        return arguments | ({"critic": self.critic} if self.is_plain_subclass and self.critic != "own" else {})

    @property
    def extension_keys(self) -> set[str]:
        """The keys that the pipeline adds to those of SB3's class. They are not among the `arguments`."""
        return set(DQN_EXTENSIONS) if self.implementation in ALGORITHMS and self.traits.takes_dqn_extensions else set()

    @property
    def extensions(self) -> dict[str, Any]:
        """The settings among `extension_keys` that differ from their defaults."""
        given = (self.model_extra or {}).items()
        return {key: value for key, value in given if key in self.extension_keys and value != DQN_EXTENSIONS[key]}

    @property
    def all_arguments(self) -> dict[str, Any]:
        """The values that the algorithm trains with, which include the defaults of a user's class."""
        return (self.subclass.defaults if self.subclass else {}) | self.arguments

    @property
    def has_central_critic(self) -> bool:
        return self.critic == "central" and not self.is_plain_subclass

    @property
    def adds_masks(self) -> bool:
        """Whether the pipeline is to add masks to an algorithm that has none of its own."""
        return self.use_masks is True and self.traits.masks not in ("always", "own")

    @property
    def reads_masks(self) -> bool:
        return self.adds_masks or self.traits.masks == "always"


class ColumnsSpec(Spec):
    """The names of a log's columns. Those of the observation and the action default to the env's names for them."""

    episode: Text | None = "episode"
    observation: Names = ()
    action: Names = ()
    reward: Text = "reward"
    terminated: Text = "terminated"
    truncated: Text = "truncated"


class TrainSpec(Spec):
    total_timesteps: Count = 100_000
    checkpoint_every: Count | None = None
    engine: Literal["auto", "fused", "torch", "sb3"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    cuda_graphs: bool = False
    precision: Literal["float32", "bfloat16"] = "float32"
    timeout: Positive | None = None
    callbacks: Calls = ()
    init_from: Text | None = None
    stop_at: Real | None = None
    patience: Count | None = None
    keep_state: bool = True
    restart_envs_at: tuple[Count, ...] = ()
    constrained: bool = False
    demonstrations: Text | None = None
    columns: ColumnsSpec = ColumnsSpec()
    demonstration_steps: Annotated[Count, Field(le=10**6)] = 20_000
    cloning_steps: Count = 3000
    critic_warm_up: Natural = 2048

    @property
    def log_path(self) -> Path | None:
        """The file or the Minari dataset of the demonstrations, unless they come from a rule or a stored agent."""
        source = self.demonstrations or ""
        if source.startswith("minari:"):
            home = os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")
            return relocated(Path(home, source.removeprefix("minari:")))
        return None if re.fullmatch(r"|.+:\w+|/.+@[0-9a-f]+", source) else relocated(source)

    @property
    def checkpoint_spacing(self) -> int:
        return self.checkpoint_every or -(-self.total_timesteps // CHECKPOINTS)

    @property
    def can_stop_early(self) -> bool:
        return self.stop_at is not None or self.patience is not None


class SelfPlaySpec(Spec):
    enabled: Annotated[Any, PlainValidator(_auto_or_flag)] = "auto"
    pool_size: Annotated[Count, Field(le=1000)] = 10
    save_every: Count | None = None
    past_share: Fraction = 0.5

    @property
    def is_on(self) -> bool:
        """Setting any other key turns it on. For a game that the check has found, the config has it as true."""
        return self.enabled is True or (self.enabled == "auto" and self != SelfPlaySpec())


class JobSpec(Spec):
    """Everything about one job. `sources` maps each reference to the user's own code to its file."""

    # The user sets none of these fields under these names.
    FOUND: ClassVar = ("variables", "data", "sources", "extended_from", "start", "given", "scaling_advice")

    label: Text | None = None  # the config's name in tables; it is no part of the identity
    seed: Natural = 0
    preset: Text = "auto"
    algo: AlgoSpec
    env: EnvSpec = EnvSpec()
    policies: Policies = "auto"
    selfplay: SelfPlaySpec = SelfPlaySpec()
    train: TrainSpec = TrainSpec()
    eval: EvalSpec = EvalSpec()
    variables: dict[str, str] = {}  # those of `hydra.job.env_set` that are no secrets
    data: DataRecord = DataRecord()
    sources: dict[str, Source] = {}
    extended_from: tuple[int, ...] = ()  # its earlier budgets, if training straight through would give other weights
    start: Source | None = None  # the agent folder that `train.init_from` stood for, and its manifest's hash
    given: tuple[str, ...] | None = None  # the keys that the user set, and no preset; earlier releases stored none
    scaling_advice: tuple[str, ...] = ()  # the settings that the check advised, for values on a bad scale

    def config(self, **options: Any) -> dict[str, Any]:
        """Returns the values that affect the weights, apart from the seed."""
        has_masks = self.algo.adds_masks or "use_masks" in self.algo.arguments
        unset = {"use_masks": not has_masks, "critic": self.algo.critic == "own", "subclass": True}
        unset |= {key: key not in self.algo.extensions for key in self.algo.extension_keys}
        no_effect = {
            "instances",
            "info_keys",
            "outputs",
            "observation_names",
            "action_names",
            *([] if self.env.is_native else ["vec"]),
        }
        has_keyed_data = self.data.is_keyed and bool(self.data.training)
        return {
            "algo": self.algo.plain(exclude={key for key, is_unset in unset.items() if is_unset}),
            "env": self.env.plain(exclude=no_effect, **options),
            "train": self.train.plain(exclude={"checkpoint_every", "timeout", "keep_state"}, **options),
            **self.plain(include={"policies", "selfplay", "extended_from"}, exclude_defaults=True),
            **({"eval": self.eval.plain(include={"constraints"})} if self.train.constrained else {}),
            **({"data": fingerprint(in_order(self.data.training))[:8]} if has_keyed_data else {}),
        }

    @property
    def config_key(self) -> str:
        """Defaults are left out, so that a key added in a later release renames no stored job."""
        config = self.config(exclude_defaults=True)
        if self.train.can_stop_early:  # validation then decides how long it trains; its data is still no part of this
            measure = Task.of(self.env, self.eval.replace(scenarios=None, test_scenarios=None), self.sources)
            config["validation"] = [
                measure.key_without("max_episodes", "checkpoint", *ONLY_FOR_TEST),
                self.train.checkpoint_every,
            ]
        if self.start:
            config["train"]["init_from"] = self.start.sha256
        return fingerprint(by_content(config, self.sources))[:12]

    @property
    def name(self) -> str:
        """The job's name is readable, and unique to its config and its seed."""
        return f"{slug(short_id(self.algo.name))}-{slug(short_id(self.env.id))}-{self.config_key[:8]}-seed{self.seed}"

    @property
    def workers(self) -> int:
        """The number of processes that compute the job's gradients. A user's class always trains in one."""
        return 1 if self.algo.is_plain_subclass else self.algo.arguments.get("workers", 1)

    def with_timeout(self, timeout: float | None) -> "JobSpec":
        return self.replace(train=self.train.replace(timeout=timeout))

    @property
    def task(self) -> Task:
        return Task.of(self.env, self.eval, self.sources, self.variables).with_data(
            self.data.evaluation, self.data.is_keyed
        )


def flattened(values: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
    """Returns nested settings under the dotted keys that people type."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        flat |= flattened(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat
