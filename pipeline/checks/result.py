"""What goes to a check and comes back. It is apart from the checks so that the driver can read it without torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pipeline.errors import Problem
from pipeline.secrets import masked
from pipeline.spec import AgentId, EnvProfile, EnvSpec, EvalSpec, Instances, JobSpec, Order, Source
from pipeline.storage import store


@dataclass(frozen=True)
class CheckResult:
    """`spec` comes back with canonical names, its engine, and the user's files hashed. `memory` is in bytes."""

    spec: JobSpec
    problems: Sequence[Problem] = ()
    warnings: Sequence[str] = ()
    memory: int = 0
    has_env: bool = True  # whether the env could be built
    policy_agents: Mapping[str, Sequence[AgentId]] = field(default_factory=dict)  # empty with one agent
    why_engine: str = ""  # if `auto` could not take the fastest
    is_game: bool = False
    spaces: Any = None  # those of a single env, for its batched form to be compared with
    profile: EnvProfile | None = None  # of the env as it trains, if random play succeeded
    steps: int = 0  # the env steps that checking this config took, apart from the probes

    def __post_init__(self) -> None:
        """Only the child that used a secret can recognise it, in an error of the user's code."""
        vars(self).update(problems=list(map(masked, self.problems)), warnings=list(map(masked, self.warnings)))


@dataclass(frozen=True)
class Probe:
    """An env to try out. `kept` has the copies of `sources`, if those come from a stored job or agent."""

    env: EnvSpec
    eval: EvalSpec
    sources: Mapping[str, Source]
    variables: Mapping[str, str]
    kept: Path | None = None
    reseeds: bool = False  # whether every episode of a trial gets a seed, and not only the first

    @property
    def key(self) -> str:
        env = self.env.plain(include={"id", "kwargs", "wrappers", "max_episode_steps", "instances", "vec"})
        settings = self.eval.plain(include={"score", "order", "max_episode_steps", "opponents"})
        hashes = sorted(source.digest for source in self.sources.values())
        return store.fingerprint([env, settings, hashes, dict(self.variables)])


@dataclass(frozen=True)
class Findings:
    """Says how an env must be run and, if that is unusual, why. `mask_fault` matters only if its masks are used."""

    instances: Instances
    order: Order
    why_instances: str | None = None
    why_order: str | None = None
    problems: Sequence[Problem] = ()
    warnings: Sequence[str] = ()
    mask_fault: str | None = None
    is_game: bool = False
    profile: EnvProfile | None = None
    steps: int = 0  # the env steps that it took to find them
