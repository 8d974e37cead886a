"""Seeds that are added to a sweep join its configs, also where this release would identify those otherwise."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from pipeline.records import Job, SweepRecord
from pipeline.spec import JobSpec, SweepSpec


def with_earlier_engines(
    specs: Sequence[JobSpec], asked: Sequence[JobSpec], sweep: SweepSpec
) -> tuple[list[JobSpec], list[str]]:
    """A config for which `auto` once took SB3's engine stays on it. Returns warnings too."""
    folder = sweep.root / (sweep.name or "")
    record = SweepRecord.find(folder) if sweep.name else None
    words = [word for command in (record.command, *record.earlier_commands) for word in command] if record else []
    # `auto` has always taken the fused engine for plain A2C and PPO, so a user who names engines is comparing them.
    compared = ("a2c", "ppo") if any(word.lstrip("+").startswith("train.engine=") for word in words) else ()

    def is_in_sweep(spec: JobSpec) -> bool:
        return any(next(_seeds_of(each, folder, record), None) for each in (spec, _unkeyed(spec)))

    settled = list(specs)
    for index, spec in enumerate(specs if record else ()):
        earlier = spec.replace(train=spec.train.replace(engine="sb3"))
        is_free = asked[index].train.engine == "auto" and not (
            spec.train.engine == "fused" and spec.algo.name in compared
        )
        if is_free and not is_in_sweep(spec) and is_in_sweep(earlier):
            settled[index] = earlier
    warning = "the sweep's configs stay on the sb3 engine, where they began. A new sweep would be faster."
    return settled, [warning] * (settled != list(specs))


def _unkeyed(spec: JobSpec) -> JobSpec:
    return spec.replace(data=spec.data.replace(is_keyed=False))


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
        released = _unkeyed(spec)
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
