"""What follows for stored jobs when their data files are no longer as they were."""

from collections.abc import Sequence

from pipeline.data import DataHasher
from pipeline.records import Job, SweepRecord
from pipeline.spec import JobSpec, SweepSpec


def changed_data(specs: Sequence[JobSpec], hasher: DataHasher) -> tuple[list[str], list[str]]:
    """Returns the paths of the training data that has changed or gone, and those of the evaluation data."""
    training = {name for spec in specs for name in hasher.changed(spec.data.training, spec.env)}
    evaluation = {name for spec in specs for name in hasher.changed(spec.data.evaluation, spec.env)}
    return sorted(training), sorted(evaluation)


def known_outputs(sweep: SweepSpec) -> tuple[str, ...]:
    """Returns what the env wrote in the sweep that is being joined, since it may write a cache only once."""
    record = SweepRecord.find_intact(sweep.root / sweep.name) if sweep.name else None
    jobs = [Job(sweep.root / (sweep.name or "") / "jobs" / name) for name in (record.jobs if record else ())]
    return jobs[-1].spec.env.outputs if jobs and jobs[-1].config_file.exists() else ()


def with_outputs(spec: JobSpec, outputs: Sequence[str]) -> JobSpec:
    return spec.replace(env=spec.env.replace(outputs=tuple(dict.fromkeys([*spec.env.outputs, *outputs]))))
