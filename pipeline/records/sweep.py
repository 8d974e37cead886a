"""`sweep.json`: how a sweep was launched, and which jobs it has."""

from typing import Any

from pipeline.records.document import Document
from pipeline.spec import CompareSpec, EvalSpec, TrackingSpec


class SweepRecord(Document):
    """`command` is what follows `python -m pipeline`. `id` ties the folder to its runs in MLflow.

    `jobs` has the name of each job, with the settings of each evaluation that it is entered for.
    """

    KIND = "sweep"
    HAS_BACKUP = True

    id: str
    command: tuple[str, ...]
    started: str
    tracking: TrackingSpec
    n_jobs: int | None
    launcher: dict[str, Any] = {}  # Hydra's `hydra.launcher`
    callbacks: dict[str, Any] = {}  # and its `hydra.callbacks`
    jobs: dict[str, tuple[EvalSpec, ...]] = {}
    earlier_commands: tuple[tuple[str, ...], ...] = ()
    buffer_bytes: int = 0  # of the largest job
    warnings: tuple[str, ...] = ()
    compare: CompareSpec = CompareSpec()
    copies: dict[str, str] = {}  # for each config file or folder that the command names, its copy in the sweep

    @property
    def first_command(self) -> tuple[str, ...]:
        return (*self.earlier_commands, self.command)[0]
