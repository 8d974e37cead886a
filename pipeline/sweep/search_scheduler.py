"""Trains a search's trials, a batch at a time, and then enters the finalists as jobs of the sweep.

Each decision is written to `search.json` before it is acted on, so a search that is killed goes on from there.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline import store
from pipeline.checks.preflight import check_each
from pipeline.console import summary
from pipeline.console.progress import ProgressDisplay
from pipeline.errors import InputError, RunError
from pipeline.launch.runner import JobRunner
from pipeline.launch.session import Session
from pipeline.provenance import environment
from pipeline.records import Failure, Job, JobResult, Selection, SweepRecord
from pipeline.search import outcome, rungs, sampler
from pipeline.search.record import START, SearchRecord, Trial
from pipeline.selection.verdict import counted, number
from pipeline.spec import JobSpec
from pipeline.sweep import layout
from pipeline.sweep.plan import Plan
from pipeline.tracking.mirror import MlflowMirror


class Search:
    """The plan's own jobs are the starting config on the fresh seeds. The first has the copies of the user's files."""

    def __init__(self, plan: Plan, folder: Path, session: Session, runner: JobRunner, mirror: MlflowMirror) -> None:
        self._plan, self._folder, self._session, self._terminal = plan, folder, session, session.terminal
        self._runner, self._mirror = runner, mirror
        self._record = SearchRecord.read(folder)
        self.warnings: dict[str, str] = {}  # the first of each kind, since most would come from every trial
        untuned = [name for name, spec in plan.jobs.items() if spec.config_key == self._record.start_key]
        if not untuned:
            raise InputError(f"the untuned config's jobs have gone from {store.shown(folder)}. Run its command again.")
        self._home = Job(folder / "jobs" / untuned[0])

    @property
    def labels(self) -> dict[str, str]:
        """By config key."""
        trials = {trial.key: trial.label for trial in reversed(self._record.trials) if trial.key}
        return trials | {self._record.start_key: START}

    def run(self, sweep: SweepRecord) -> SweepRecord:
        """Returns the sweep's record, with the finalists' jobs in it."""
        self._take_up()
        while True:
            trials, settings = self._record.trials, self._record.settings
            if running := [trial for trial in trials if trial.status == "running"]:
                level = min(len(trial.scores) for trial in running)
                self._advance([trial for trial in running if len(trial.scores) == level])
            elif points := sampler.propose(self._record, min(settings.batch, (settings.trials or 0) - len(trials))):
                self._add(points)
            else:
                return self._enter_finalists(sweep)

    def _take_up(self) -> None:
        """As in any sweep, what failed gets another try: the cause may have been a node, or train.timeout."""
        failed = (trial for trial in self._record.trials if trial.status == "failed" and trial.key)
        again = (trial.model_copy(update={"status": "running", "error": None}) for trial in failed)
        self._save(self._record.with_trials(*again))
        if done := [trial for trial in self._record.trials if trial.status != "running"]:
            self._terminal.say(f"{counted(len(done), 'trial')} of {store.shown(self._folder)} had ended already.")
            self._close(done)
            self._follow(done)
        else:
            self._terminal.say(f"Searching, in {store.shown(self._folder)}")

    def _jobs(self, trial: Trial) -> list[Job]:
        return self._record.jobs(trial, self._folder)

    def _follow(self, trials: Sequence[Trial]) -> None:
        self._mirror.follow({job: trial.label for trial in trials for job in self._jobs(trial)})

    def _save(self, record: SearchRecord) -> None:
        record.write(self._folder)
        self._record = record

    def _add(self, points: Sequence[Mapping[str, Any]]) -> None:
        first = len(self._record.trials) + 1
        trials = [Trial(number=number, point=dict(point)) for number, point in enumerate(points, first)]
        settled = list(self._checked(trials))
        self._save(self._record.with_trials(*settled))
        self._announce(settled)

    def _checked(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        """Values that are each valid may not be together. That fails the trial, and the others get their folders."""
        specs = {}
        for trial in trials:
            try:
                specs[trial.number] = self._at_home(self._record.space.spec(trial.point))
            except InputError as error:
                yield trial.model_copy(update={"status": "failed", "error": str(error)})
        results = check_each(list(specs.values()), self._session.address, self._plan.at_once(), self._home.folder)
        for trial, found in zip([each for each in trials if each.number in specs], results, strict=True):
            if problems := self._plan.launcher.blocking(found.problems):
                yield trial.model_copy(update={"status": "failed", "error": "\n".join(problems)})
                continue
            trial = trial.model_copy(update={"key": found.spec.config_key})
            for job, seed in zip(self._jobs(trial), self._record.space.seeds, strict=True):
                layout.write_job(job, found.spec.model_copy(update={"seed": seed}), self._home.folder)
            yield trial

    def _at_home(self, spec: JobSpec) -> JobSpec:
        """With the agent that it starts from, if any, as that was kept at launch."""
        start = spec.start and spec.start.model_copy(update={"path": str(self._home.start)})
        return spec.model_copy(update={"start": start})

    def _advance(self, trials: Sequence[Trial]) -> None:
        """Takes the trials, which are all at the same rung, to the next."""
        rung = rungs.rungs(self._record)[len(trials[0].scores)]
        batch = [(trial, self._jobs(trial)) for trial in trials]
        titles = {job: f"{trial.label} seed={job.spec.seed}" for trial, jobs in batch for job in jobs}
        busy = self._runner.slurm.waiting.keys()
        due = {job: title for job, title in titles.items() if job in busy or rungs.is_due(job, rung)}
        for job in due.keys() - busy:
            job.write_config(job.spec.with_timeout(self._record.space.start.train.timeout))
            job.pause_at(rung.step)
        for job in titles.keys() - busy:
            if not job.is_over:
                job.reopen()
        self._follow(trials)
        failure = self._runner.run(ProgressDisplay(due, self._terminal, announces=False))
        stopped = [title for job, title in due.items() if job.result and job.result.status == "interrupted"]
        if failure or stopped:  # which is no fault of the trial's settings
            raise RunError(failure or f"{stopped[0]} was stopped from outside.")
        self._pass_on_warnings(due)
        judged = list(rungs.judged(self._record, batch, rung))
        self._save(self._record.with_trials(*judged))
        self._close(judged)
        self._announce(judged)

    def _pass_on_warnings(self, titles: Mapping[Job, str]) -> None:
        for job, title in titles.items():
            for warning in latest.warnings if (latest := job.progress or job.result) else ():
                if (kind := re.sub(r"[\d,.]+", "", warning)) not in self.warnings:
                    self.warnings[kind] = f"{title}, and perhaps other trials: {warning}"
                    self._terminal.warn(self.warnings[kind])

    def _close(self, trials: Sequence[Trial]) -> None:
        """Ends the paused jobs of the trials that go no further. A failed trial's keep their state, for a resume."""
        for trial in trials:
            for job in self._jobs(trial):
                if trial.status == "failed":
                    job.end_early("interrupted")
                elif trial.status == "pruned" and job.folder.exists() and not job.is_over:
                    step, best = rungs.last_score(job)
                    job.end(JobResult(status="pruned", timesteps=step, validation_mean=best, **environment()))

    def _announce(self, trials: Sequence[Trial]) -> None:
        ended = [trial for trial in trials if trial.status != "running"]
        before = sum(trial.status != "running" for trial in self._record.trials) - len(ended)
        for count, trial in enumerate(ended, before + 1):
            head = f"[{count}/{self._record.settings.trials}] {trial.label}"
            if trial.error:
                self._terminal.say(f"{head} failed: {trial.error.splitlines()[0]} ({outcome.point_text(trial)})", "red")
            else:
                what, style = ("finished", "") if trial.status == "finished" else ("stopped early", "dim")
                score = number(trial.scores[-1].best)
                self._terminal.say(f"{head} {what}: validation {score} ({outcome.point_text(trial)})", style)

    def _enter_finalists(self, sweep: SweepRecord) -> SweepRecord:
        record, labels = self._record, self.labels
        distinct = [trial for trial in record.ranked if labels.get(trial.key or "") == trial.label]
        finalists = distinct[: record.settings.finalists]
        numbers = tuple(trial.number for trial in finalists)
        self._save(record.model_copy(update={"finalists": numbers, "importance": sampler.importance(record)}))
        jobs = dict(sweep.jobs)
        for trial in finalists:
            model = self._jobs(trial)[0]
            for seed in record.fresh_seeds:
                spec = model.spec.with_timeout(record.space.start.train.timeout).model_copy(update={"seed": seed})
                if spec.name not in jobs:
                    layout.write_job(Job(self._folder / "jobs" / spec.name), spec, model.folder)
                    jobs[spec.name] = jobs[self._home.name]
        sweep = sweep.model_copy(update={"jobs": jobs})
        sweep.write(self._folder)
        summary.show_finalists(self._record, self._terminal)
        return sweep

    def conclude(self, selection: Selection) -> Selection:
        """The selection, with the search's verdict and its failed trials."""
        record = outcome.decided(self._record, selection)
        outcome.write_best(record, self._folder)
        self._save(record)
        tasks = [task.model_copy(update={"verdict": record.verdict}) for task in selection.tasks]
        failed = [self._failure(trial) for trial in record.trials if trial.status == "failed"]
        return selection.model_copy(update={"tasks": tuple(tasks), "failed": (*selection.failed, *failed)})

    def _failure(self, trial: Trial) -> Failure:
        culprits = (job.folder for job in self._jobs(trial) if job.result and job.result.status == "failed")
        source = store.relative(next(culprits, self._folder / "search.json"), self._folder)
        return Failure(source=source, error=trial.error or "", label=f"{trial.label} ({outcome.point_text(trial)})")
