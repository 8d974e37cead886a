"""Everything that precedes a launch. It writes nothing, and reports all the mistakes at once."""

from dataclasses import dataclass

from pipeline.config.command import Command
from pipeline.config.compose import Choices
from pipeline.config.resolve import Resolved
from pipeline.errors import InputError, collecting
from pipeline.selection.entries import Config
from pipeline.selection.labels import config_labels
from pipeline.spec import EvalSpec, JobSpec, SweepSpec
from pipeline.sweep import capacity, folders
from pipeline.sweep.preflight import preflight
from pipeline.tracking.location import tracking_uri


@dataclass(frozen=True)
class Plan:
    """Points of the grid that differ only in `eval.*` are one job, with several `evaluations`."""

    command: Command
    choices: Choices
    sweep: SweepSpec
    jobs: dict[str, JobSpec]
    evaluations: dict[str, tuple[EvalSpec, ...]]
    n_jobs: int
    warnings: tuple[str, ...]

    @property
    def labels(self) -> dict[str, str]:
        """By job name: what tells its config from the others."""
        by_config = config_labels(Config.of(spec) for spec in self.jobs.values())
        return {name: by_config[spec.config_key] for name, spec in self.jobs.items()}


def make_plan(command: Command, resolved: Resolved, address: str) -> Plan:
    findings = preflight(resolved.jobs, address, resolved.sweep.n_jobs or capacity.jobs_at_once(0))
    problems = [*resolved.problems, *(problem for found in findings for problem in found.problems)]
    with collecting(problems):
        tracking_uri(resolved.sweep)
    if problems := problems + folders.problems(resolved.sweep):
        raise InputError(*problems)
    jobs: dict[str, JobSpec] = {}
    evaluations: dict[str, dict[str, EvalSpec]] = {}
    for found, asked in zip(findings, resolved.jobs, strict=True):
        spec = found.spec.model_copy(update={"seed": asked.seed})
        jobs.setdefault(spec.name, spec)
        evaluations.setdefault(spec.name, {}).setdefault(spec.task.key, spec.eval)
    warnings = [*resolved.notes, *(warning for found in findings for warning in found.warnings)]
    if repeats := len(findings) - sum(map(len, evaluations.values())):
        warnings.append(f"{repeats} of the grid's {len(findings)} points would repeat another, and are left out.")
    return Plan(
        command=command,
        choices=resolved.choices,
        sweep=resolved.sweep,
        jobs=jobs,
        evaluations={name: tuple(own.values()) for name, own in evaluations.items()},
        n_jobs=resolved.sweep.n_jobs or capacity.jobs_at_once(max(found.memory for found in findings)),
        warnings=tuple(dict.fromkeys(warnings)),
    )
