"""What follows for stored jobs when their data files are no longer as they were."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.data import DataHasher
from pipeline.records import Job, SweepRecord
from pipeline.spec import JobSpec, SweepSpec


def with_released_identities(specs: Sequence[JobSpec], sweep: SweepSpec) -> tuple[list[JobSpec], list[str]]:
    """A config that is in the sweep from a release that did not hash data keeps its identity. Returns warnings too.

    That ends once a job of it has recorded hashes, and they no longer hold.
    """
    folder = sweep.root / (sweep.name or "")
    record = (
        SweepRecord.find(folder) if sweep.name and any(s.data.training or s.data.evaluation for s in specs) else None
    )
    settled, warnings = [], []
    for spec in specs:
        released = spec.replace(data=spec.data.replace(is_keyed=False))
        earlier = list(_seeds_of(released, folder, record))
        if earlier and all(
            not each.data.is_keyed and each.data.training in ({}, spec.data.training) for each in earlier
        ):
            spec = released
            if spec.data.training and not any(each.data.training for each in earlier):
                names = ", ".join(spec.data.training)
                warnings.append(f"the sweep's jobs did not record {names}, so it is taken to be as it was then.")
        settled.append(spec)
    return settled, warnings


def _seeds_of(spec: JobSpec, folder: Path, record: SweepRecord | None) -> Iterator[JobSpec]:
    config = spec.name.rpartition("-seed")[0]
    jobs = (
        Job(folder / "jobs" / name) for name in (record.jobs if record else ()) if name.startswith(f"{config}-seed")
    )
    return (job.spec for job in jobs if job.config_file.exists())


def changed_data(specs: Sequence[JobSpec], hasher: DataHasher) -> tuple[list[str], list[str]]:
    """The paths of the training data that has changed or gone, and those of the evaluation data."""
    training = {name for spec in specs for name in hasher.changed(spec.data.training, spec.env)}
    evaluation = {name for spec in specs for name in hasher.changed(spec.data.evaluation, spec.env)}
    return sorted(training), sorted(evaluation)


def known_outputs(sweep: SweepSpec) -> tuple[str, ...]:
    """What the env was seen to write by a sweep that is being joined. It may write a cache only the first time."""
    record = SweepRecord.find_intact(sweep.root / sweep.name) if sweep.name else None
    jobs = [Job(sweep.root / (sweep.name or "") / "jobs" / name) for name in (record.jobs if record else ())]
    return jobs[-1].spec.env.outputs if jobs and jobs[-1].config_file.exists() else ()


def with_outputs(spec: JobSpec, outputs: Sequence[str]) -> JobSpec:
    return spec.replace(env=spec.env.replace(outputs=tuple(dict.fromkeys([*spec.env.outputs, *outputs]))))
