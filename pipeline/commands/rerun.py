"""`rerun` repeats stored jobs as a new sweep, and says whether their weights match."""

import tempfile
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline import sources
from pipeline.algos.a3c import NOT_REPRODUCIBLE
from pipeline.commands.resume import stored_record
from pipeline.config.command import Command
from pipeline.config.files.scenarios import refreshed
from pipeline.config.resolve import sweep_settings
from pipeline.config.stored import resolve_over
from pipeline.data import DataHasher
from pipeline.errors import InputError, PipelineError
from pipeline.launch.session import Session
from pipeline.records import Job, JobResult, SweepRecord, read_config
from pipeline.spec import JobSpec, SweepSpec
from pipeline.sweep import driver, folders
from pipeline.sweep.planning.data_changes import changed_data
from pipeline.usercode import UserCode


def run(arguments: Namespace, session: Session) -> int:
    source, command = arguments.source, Command(tuple(arguments.overrides), arguments.multirun)
    with tempfile.TemporaryDirectory(prefix="pipeline-") as scratch:
        kept, stored, results, edited = Path(scratch), [], {}, set()
        for spec, job in _originals(source, command, kept):
            UserCode(spec.sources, kept=job.folder).keep(kept)
            start = spec.start and job.start.exists() and spec.start.replace(path=str(job.start))
            settings, files = refreshed(spec.eval)
            stored.append(spec.replace(start=start or spec.start, eval=settings))
            edited.update(files)
            results[spec.name] = job.result
        if any(spec.extended_from for spec in stored):
            session.terminal.say("It was extended. The rerun trains straight through, as another config.", "yellow")
        for name in sorted(edited.union(*changed_data(stored, DataHasher()))):
            session.terminal.say(f"{name} has changed or gone since. The rerun uses it as it is now.", "yellow")
        resolved = resolve_over(stored, command)
        record, compare = SweepRecord.find_intact(Path(source)), resolved.sweep.compare
        if record and not command.multirun:  # whose configs may have other labels
            resolved.sweep = resolved.sweep.replace(
                compare=compare.replace(against=compare.against or record.compare.against)
            )
        resolved.problems += folders.problems(resolved.sweep, may_join=False)  # or a job would be compared with itself
        plan = driver.checked_plan(command, resolved, session, kept)
        for file in sorted({file for spec in plan.jobs.values() for file in UserCode(spec.sources, kept).changed()}):
            session.terminal.say(f"{file} has changed since. The rerun uses the copy that was kept.", "yellow")
        plan = replace(plan, words=("rerun", source, *command.words))
        return 1 if driver.run_plan(plan, session, lambda jobs: _comparisons(jobs, results)).selection.failed else 0


def _originals(source: str, command: Command, scratch: Path) -> Iterator[tuple[JobSpec, Job]]:
    words = [word for word in command.overrides if word.startswith(("tracking.uri", "output_dir="))]
    where = SweepSpec() if Path(source).exists() else sweep_settings(words)
    for path in (each.resolve() for each in sources.locate(source, where, scratch, as_jobs=True).values()):
        if SweepRecord.file(path).exists():
            for name, evaluations in stored_record(path).jobs.items():
                job = Job(path / "jobs" / name)
                yield from ((job.spec.replace(eval=settings), job) for settings in evaluations)
        else:
            file = Job(path).config_file if path.is_dir() else path
            try:
                yield read_config(file), Job(file.parent)
            except PipelineError as error:
                raise InputError(f"{error} rerun takes a sweep, a job, its config.yaml or an MLflow run id.") from None


def _comparisons(jobs: Sequence[Job], originals: dict[str, JobResult | None]) -> Iterator[str]:
    pairs = [(job.name, originals.get(job.name), job.result) for job in jobs]
    both = [(name, old, new) for name, old, new in pairs if old and new and old.weights_sha256 and new.weights_sha256]
    if not both:
        yield "Rerun: there are no weights to compare, since the config differs or a job has no result."
        return
    differing = [(name, old) for name, old, new in both if old.weights_sha256 != new.weights_sha256]
    yield f"Rerun: the weights match the original's in {len(both) - len(differing)} of {len(both)} jobs."
    workers = {job.name: job.spec.workers for job in jobs}
    for name, old in differing:
        reason = "" if old.exact else ", and its original was not resumed exactly"
        yield f"  {name} differs{f', as expected: {NOT_REPRODUCIBLE}' if workers[name] > 1 else reason}."
    settings = [(_setting(old), _setting(new)) for _, old, new in both]
    values = {(key, before.get(key), after.get(key)) for before, after in settings for key in before | after}
    changes = [f"  {key} was {before}, and is now {after}." for key, before, after in values if before != after]
    yield from sorted(changes) or ["  The packages and the git commit are the same."]


def _setting(result: JobResult) -> dict[str, str | None]:
    return {**result.versions, "The git commit": result.git_commit}
