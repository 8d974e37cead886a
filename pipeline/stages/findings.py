"""What a check reports back. It is apart from the checks so that the driver can read it without torch."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.spec import JobSpec


@dataclass(frozen=True)
class Findings:
    """`spec` comes back settled: names canonical, and the user's files hashed. `memory` is in bytes."""

    spec: JobSpec
    problems: Sequence[str] = ()
    warnings: Sequence[str] = ()
    memory: int = 0
    has_env: bool = True  # whether the env could be built
