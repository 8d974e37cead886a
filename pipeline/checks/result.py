"""What a check reports back. It is apart from the checks so that the driver can read it without torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pipeline.errors import Problem
from pipeline.secrets import masked
from pipeline.spec import AgentId, JobSpec


@dataclass(frozen=True)
class CheckResult:
    """`spec` comes back with canonical names, its engine, and the user's files hashed. `memory` is in bytes."""

    spec: JobSpec
    problems: Sequence[Problem] = ()
    warnings: Sequence[str] = ()
    memory: int = 0
    has_env: bool = True  # whether the env could be built
    policy_agents: Mapping[str, Sequence[AgentId]] = field(default_factory=dict)  # empty with one agent

    def __post_init__(self) -> None:
        """Only the child that used a secret can recognise it, in an error of the user's code."""
        vars(self).update(problems=list(map(masked, self.problems)), warnings=list(map(masked, self.warnings)))
