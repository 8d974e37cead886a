"""What a check reports back. It is apart from the checks so that the driver can read it without torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pipeline.spec import AgentId, JobSpec

NO_GPU = "train.device: torch sees no GPU here. Use auto or cpu."
ASYNCHRONOUS = "with several asynchronous workers no run is bit-reproducible"
REWARDS_CANCEL = (
    "the agents' rewards cancel, so the team's score says nothing about skill. Give each side a policy of its own "
    "(policies=separate, or a map), and name one with eval.score."
)


@dataclass(frozen=True)
class CheckResult:
    """`spec` comes back settled: names canonical, and the user's files hashed. `memory` is in bytes."""

    spec: JobSpec
    problems: Sequence[str] = ()
    warnings: Sequence[str] = ()
    memory: int = 0
    has_env: bool = True  # whether the env could be built
    policy_agents: Mapping[str, Sequence[AgentId]] = field(
        default_factory=dict
    )  # by policy, if there are several agents
