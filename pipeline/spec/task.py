"""The settings of evaluation, and the task that they make of an env."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pipeline.fields import Calls, Count, Episodes, Kwargs, Natural, Real, Spec, Text
from pipeline.seeds import Split
from pipeline.spec.env import OWN_PROCESS, EnvSpec, Instances, Source, by_content, in_order, short_id
from pipeline.storage.store import fingerprint, slug

TEAM = "team"  # as `eval.score`: every agent's return counts
REWARDS_CANCEL = (
    "the agents' rewards cancel, so the team's score says nothing about skill. For a game, set selfplay.enabled=true. "
    "Or give each side a policy of its own (policies=separate, or a map), and name one with eval.score."
)
MAX_SCENARIOS = 10_000
ONLY_FOR_TEST = ("test_episodes", "test_env_kwargs", "test_scenarios")
Order = Literal["auto", "independent", "sequential", "seeded_once"]
Reduction = Literal["last", "sum", "mean", "min", "max"]


class Constraint(Spec):
    """Limits on the mean, over episodes, of an info value that is reduced over each episode's steps."""

    max: Real | None = None
    min: Real | None = None
    reduce: Reduction = "mean"

    @model_validator(mode="after")
    def _has_room(self) -> "Constraint":
        if not self.bounds or (self.min is not None and self.max is not None and self.min > self.max):
            raise ValueError("must have a max, a min, or both with the min below the max")
        return self

    @property
    def bounds(self) -> list[tuple[int, float]]:
        """Each limit, after 1 if it is an upper one and -1 if it is a lower one."""
        return [(sign, limit) for sign, limit in ((1, self.max), (-1, self.min)) if limit is not None]


class Scenarios(Spec):
    """The `options` of each `reset`. They are stored whole, and `file` only says where they were read."""

    file: str | None = None
    options: Annotated[tuple[Kwargs, ...], Field(max_length=MAX_SCENARIOS)] = ()


def _file_or_list(value: Any) -> Any:
    is_stored = isinstance(value, Scenarios | None) or (isinstance(value, dict) and "options" in value)
    if not (is_stored or (value and isinstance(value, str | list))):
        raise ValueError("must be a file, or a list of maps such as [{week:1},{week:2}]")
    return value if is_stored else {"file" if isinstance(value, str) else "options": value}


def _without_blanks(value: Any) -> Any:
    return (
        {str(name): own for name, own in value.items() if own is not None} if isinstance(value, dict) else value or {}
    )


def _plainly_named(opponents: dict[str, str]) -> dict[str, str]:
    if not all(re.fullmatch(r"[\w-]{1,50}", name) for name in opponents):
        raise ValueError("must name each with at most 50 letters, digits, _ and -")
    return dict(sorted(opponents.items()))


def _by_env_id(value: Any, prefix: str = "") -> Any:
    """Joins the parts of an id such as `my.py:Env`, which the command line has split at its dots."""
    if not isinstance(value, dict):
        return value or {}
    parts = (
        _by_env_id(own, f"{prefix}{k}.") if isinstance(own, dict) else {f"{prefix}{k}": own} for k, own in value.items()
    )
    return _without_blanks({env_id: own for part in parts for env_id, own in part.items()})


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
    test_env_kwargs: Kwargs = {}
    scenarios: Annotated[Scenarios | None, BeforeValidator(_file_or_list)] = None
    test_scenarios: Annotated[Scenarios | None, BeforeValidator(_file_or_list)] = None
    repeats: Episodes = 1
    metric: Text = "return"
    reduce: Reduction = "last"
    direction: Literal["max", "min"] = "max"
    baselines: Annotated[dict[str, Text], BeforeValidator(_without_blanks)] = {}
    opponents: Annotated[dict[str, Text], BeforeValidator(_without_blanks), AfterValidator(_plainly_named)] = {}
    constraints: Annotated[dict[str, Constraint], BeforeValidator(_without_blanks)] = {}
    checkpoint: Literal["best", "last"] = "best"
    reference: Annotated[dict[str, tuple[Real, Real]], BeforeValidator(_by_env_id)] = {}

    def reference_for(self, env_id: str) -> tuple[float, float] | None:
        """Returns the scores that count as 0 and as 1 on that env. A class may be named without its file."""
        return self.reference.get(env_id) or self.reference.get(short_id(env_id))

    @property
    def sign(self) -> int:
        """Returns 1 or -1, such that a score multiplied by it is better when it is higher."""
        return 1 if self.direction == "max" else -1

    @property
    def info_metric(self) -> str | None:
        return None if self.metric in ("return", "length") else self.metric

    @property
    def info_keys(self) -> list[str]:
        """The keys of `info` that the metric and the constraints need."""
        return [*filter(None, [self.info_metric]), *self.constraints]

    def scenarios_of(self, split: Split) -> tuple[dict[str, Any], ...]:
        found = (self.test_scenarios if split == "test" else None) or self.scenarios
        return found.options if found else ()

    def scenario(self, split: Split, episode: int) -> dict[str, Any] | None:
        scenarios = self.scenarios_of(split)
        return scenarios[episode % len(scenarios)] if scenarios else None

    @property
    def is_sequential(self) -> bool:
        return self.order in ("sequential", "seeded_once")


class Task(Spec):
    """The conditions that agents are scored under. Nothing is ranked across tasks.

    Its `key` leaves out how the env must be run, what is only reported, and `data`: the hashes of the files that it
    reads now. Those are in its `model_name`, if `is_data_named`.
    """

    id: str
    kwargs: Kwargs
    max_episode_steps: int | None
    eval: EvalSpec
    sources: dict[str, Source]
    opponents: tuple[str, ...] = ()  # by `weights_sha256`: who plays the agents that `eval.score` leaves out
    instances: Instances = "auto"
    variables: dict[str, str] = {}
    info_keys: tuple[str, ...] = ()
    data: dict[str, str] = {}
    is_data_named: bool = False
    sensors: Calls = ()  # the wrappers that simulate them, which every player has in place of its own

    @classmethod
    def of(
        cls, env: EnvSpec, settings: EvalSpec, sources: dict[str, Source], variables: dict[str, str] | None = None
    ) -> "Task":
        settled = {"env_kwargs": {}, "max_episodes": max(settings.episodes, settings.max_episodes)}
        if validation := settings.repeats * len(settings.scenarios_of("validation")):
            settled |= {"episodes": validation, "max_episodes": validation}
        if test := settings.repeats * len(settings.scenarios_of("test")):
            settled["test_episodes"] = test
        return cls(
            id=env.id,
            kwargs=env.kwargs | settings.env_kwargs,
            max_episode_steps=env.max_episode_steps,
            eval=settings.replace(**settled),
            sources={key: source for key, source in sources.items() if key in (env.id, *settings.opponents.values())},
            instances=env.instances,
            variables=variables or {},
            info_keys=env.info_keys,
            sensors=env.sensors,
        )

    def replace(self, **changes: Any) -> "Task":
        """Returns a new task with those fields changed. A plain copy would keep the cached `key`."""
        return Task(**{name: getattr(self, name) for name in Task.model_fields} | changes)

    def against(self, opponents: Iterable[str]) -> "Task":
        return self.replace(opponents=tuple(opponents))

    def with_data(self, data: dict[str, str], is_named: bool) -> "Task":
        return self.replace(data=data, is_data_named=is_named) if data else self

    def env_under(self, own: EnvSpec, split: Split = "validation") -> EnvSpec:
        """Returns the spec of the task's env, with the wrappers of `own`, which is the env that an agent trained on."""
        return own.replace(
            id=self.id,
            kwargs=self.kwargs | (self.eval.test_env_kwargs if split == "test" else {}),
            max_episode_steps=self.max_episode_steps,
            instances=self.instances,
            info_keys=tuple(dict.fromkeys([*own.info_keys, *self.info_keys])),
            wrappers=(*self.sensors, *own.wrappers[len(own.sensors) :]),
            curriculum={},
            randomize={},
        )

    @cached_property
    def key(self) -> str:
        return self.key_without()

    def key_without(self, *left_out: str) -> str:
        """Returns the key that the task would have if the `eval.*` settings in `left_out` had their defaults."""
        settings: dict[str, Any] = {"scenarios": {"file"}, "test_scenarios": {"file"}}
        settings |= dict.fromkeys(["order", "baselines", "reference", *left_out], True)
        fields = {"id", "kwargs", "max_episode_steps", "eval", "opponents", "sensors"}
        values = self.plain(include=fields, exclude={"eval": settings}, exclude_defaults=True)
        return fingerprint(by_content(values, self.sources))[:12]

    @property
    def needs_isolation(self) -> bool:
        """Returns whether the task's episodes must be played in a process that does nothing else."""
        return self.instances in OWN_PROCESS or self.eval.is_sequential or bool(self.variables)

    @cached_property
    def procedure(self) -> str:
        """Returns a hash of how episodes are played, which may differ under one `key`. The usual way gives ""."""
        own_process, order = self.instances in OWN_PROCESS, self.eval.is_sequential and self.eval.order
        details = [own_process, order, self.variables, sorted(self.info_keys), in_order(self.data)]
        return fingerprint(details)[:12] if any(details) else ""

    @property
    def short_id(self) -> str:
        return short_id(self.id)

    @property
    def model_name(self) -> str:
        """Returns the name in MLflow's registry: the env's id under default conditions, and otherwise with a hash."""
        key = fingerprint([self.key, in_order(self.data)]) if self.is_data_named else self.key
        is_default = key == Task.of(EnvSpec(id=self.id), EvalSpec(), {}).key and slug(self.id) == self.id
        return self.id if is_default else f"{slug(self.short_id)}-{key[:8]}"
