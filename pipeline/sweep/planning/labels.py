"""Sees that a label stands for one config on each task, and that a config has one label."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from pipeline.errors import DamagedFile, InputError, suggest
from pipeline.records import Job, SweepRecord
from pipeline.selection.wording.labels import job_labels
from pipeline.spec import JobSpec, SweepSpec


def with_labels(specs: Sequence[JobSpec], sweep: SweepSpec) -> list[JobSpec]:
    """Returns the specs, each with its config's label. That may come from a job in the sweep that they join."""
    labels, configs = dict[str, str](), dict[tuple[str, ...], str]()
    for spec in (*_staying(specs, sweep), *specs):
        if label := spec.label:
            key = spec.config_key
            if (other := labels.setdefault(key, label)) != label:
                fix = "A label changes no setting. Give each config one label, which is the same for all its seeds."
                raise InputError.of("label", f"{other!r} and {label!r} name the same config in this sweep. {fix}")
            versions = sorted(source.digest for source in spec.sources.values())  # a label shows which it has
            if configs.setdefault((label, spec.task.key, *versions), key) != key:
                fix = "Give each its own, as in 'label=lr-${algo.learning_rate}', or set label=null."
                raise InputError.of("label", f"{label!r} names two different configs on {spec.env.id}. {fix}")
    return [spec.replace(label=labels.get(spec.config_key)) for spec in specs] if labels else list(specs)


def require_label(against: str | None, specs: Sequence[JobSpec]) -> None:
    labels = set(job_labels(dict(enumerate(specs)), {}, with_env=False).values()) if against else set()
    if against and against.casefold() not in map(str.casefold, labels):
        raise InputError.of("compare.against", f"no config has the label {against!r}. {suggest(against, labels)}")


def _staying(specs: Sequence[JobSpec], sweep: SweepSpec) -> Iterator[JobSpec]:
    """Yields the labelled jobs that the sweep has already, with the `eval.*` that they will now be scored under.

    An unfinished job is left out if its code or data has changed, since it then leaves the sweep.
    """

    def inputs(spec: JobSpec) -> object:
        return {name: source.digest for name, source in spec.sources.items()}, spec.data.training

    record = SweepRecord.find(sweep.root / sweep.name) if sweep.name else None
    evaluations, current = {spec.env.id: spec.eval for spec in specs}, list(map(inputs, specs))
    for job in (Job(sweep.root / (sweep.name or "") / "jobs" / name) for name in (record.jobs if record else ())):
        with suppress(DamagedFile):  # the launch repairs such a job, or leaves it out
            if (spec := job.spec).label and (job.has_finished or inputs(spec) in current):
                yield spec.replace(eval=evaluations.get(spec.env.id, spec.eval))
