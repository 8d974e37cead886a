"""A scheduler says which jobs run next, given the results so far. That of a grid has one round: all its jobs."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pipeline.console.progress import ProgressDisplay
from pipeline.console.terminal import Terminal
from pipeline.data import DataHasher
from pipeline.records import Failure, Job, Selection, SweepRecord
from pipeline.selection.entries import RunEntry, job_entry
from pipeline.selection.wording.labels import job_labels
from pipeline.selection.wording.notes import diagnoses
from pipeline.selection.wording.numbers import counted
from pipeline.spec import Task
from pipeline.storage import store
from pipeline.sweep.planning.plan import Plan


class Round(NamedTuple):
    """`labels` has each job with its config's label, and `due` has those that must run now.

    With `are_trials`, a fault from outside ends the command rather than count against them.
    """

    labels: Mapping[Job, str]
    due: Collection[Job]
    are_trials: bool = False
    is_announced: bool = True  # whether each job's warnings and its end get a line

    def title(self, job: Job) -> str:
        return f"{self.labels[job]} seed={job.spec.seed}"


class GridScheduler:
    """Another scheduler derives from it, puts its own rounds first, and adds the jobs to be ranked to `record`."""

    def __init__(self, record: SweepRecord, folder: Path, terminal: Terminal, plan: Plan) -> None:
        self.record, self.folder, self.terminal = record, folder, terminal
        self.hasher = DataHasher(folder.parent)
        self.planned = plan.jobs  # by name; the latest check knows best how a finished job's env must be run
        self.labels: dict[str, str] = {}  # by config key, where the settings are not to make the label
        self.notes: list[str] = []
        self._warned: set[str] = set()

    def rounds(self) -> Iterator[Round]:
        """The driver asks for the next when the jobs of the last have ended or paused."""
        everything = self.round_of(())
        jobs, due = everything.labels, [job for job in everything.labels if not job.has_finished]
        if done := len(jobs) - len(due):
            self.terminal.say(f"{counted(done, 'job')} of {store.shown(self.folder)} had finished already.")
        yield everything._replace(due=due)

    def round_of(self, due: Collection[Job]) -> Round:
        jobs = (Job(self.folder / "jobs" / name) for name in self.record.jobs)
        return Round(job_labels({job: job.spec for job in jobs}, self.labels), due)

    def display(self, jobs: Round) -> ProgressDisplay:
        return ProgressDisplay({job: jobs.title(job) for job in jobs.due}, self.terminal, jobs.is_announced)

    def pass_on_warnings(self, trials: Round) -> None:
        """Passes on only the first warning of each kind, since most come from every trial."""
        for job in trials.due:
            for warning in latest.warnings if (latest := job.progress or job.result) else ():
                if (kind := re.sub(r"[\d,.]+", "", warning)) not in self._warned:
                    self._warned.add(kind)
                    self.notes.append(f"{trials.title(job)}, and perhaps other trials: {warning}")
                    self.terminal.warn(self.notes[-1])

    def on_stop(self) -> None:
        """The driver calls this when Ctrl-C or a signal has stopped the jobs."""

    def entries(self, last: Round) -> tuple[list[RunEntry], list[Failure], list[str]]:
        """Returns what selection chooses among, the jobs that failed, and everything that was warned of."""
        entries, failures, notes = [], list[Failure](), list(self.record.warnings)
        for job in last.labels:
            notes += [f"{last.title(job)}: {warning}" for warning in (job.result.warnings if job.result else ())]
            latest = self.planned.get(job.name, job.spec)
            for settings in self.record.jobs[job.name]:
                task = Task.of(latest.env, settings, job.spec.sources, job.spec.variables | latest.variables)
                data = self.hasher.of_evaluation(latest.env, settings, latest.data)
                entry, failed = job_entry(job, task.with_data(data, latest.data.is_keyed), self.folder, self.labels)
                entries.append(entry)
                failures += [failure.replace(label=last.title(job)) for failure in failed]
        return entries, failures, [*notes, *diagnoses({job: last.title(job) for job in last.labels}), *self.notes]

    def conclude(self, selection: Selection) -> Selection:
        return selection
