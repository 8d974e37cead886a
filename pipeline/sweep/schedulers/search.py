"""Trains a search's trials, a batch at a time, and then enters the finalists as jobs of the sweep.

Each decision is written to `search.json` before it is acted on, so a search that is killed continues from there.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pipeline.checks.preflight import check_each
from pipeline.console import summary
from pipeline.errors import InputError
from pipeline.launch.session import Session
from pipeline.launch.slurm_queue import SlurmQueue
from pipeline.provenance import environment
from pipeline.records import Failure, Job, JobResult, Selection, SweepRecord
from pipeline.search import outcome, rungs, sampler
from pipeline.search.record import SearchRecord, Study, Trial
from pipeline.selection.wording.numbers import counted, number
from pipeline.spec import JobSpec
from pipeline.storage import store
from pipeline.sweep import layout
from pipeline.sweep.planning.plan import Plan
from pipeline.sweep.schedulers.grid import GridScheduler, Round


class SearchScheduler(GridScheduler):
    """The plan's own jobs are the untuned configs on the fresh seeds. They have the copies of the user's files."""

    def __init__(self, plan: Plan, record: SweepRecord, folder: Path, session: Session, slurm: SlurmQueue) -> None:
        super().__init__(record, folder, session.terminal, plan)
        self._plan, self._address, self._slurm = plan, session.address, slurm
        self._studies, self._current = SearchRecord.read(folder).studies, 0
        self._untuned = {spec.config_key: Job(folder / "jobs" / name) for name, spec in reversed(plan.jobs.items())}
        if {key for study in self._studies for key in study.start_keys} - self._untuned.keys():
            raise InputError(f"the untuned config's jobs have gone from {store.shown(folder)}. Run its command again.")

    @property
    def _search(self) -> Study:
        return self._studies[self._current]

    @property
    def _templates(self) -> list[Job]:
        """A job of the untuned config on each env."""
        return [self._untuned[key] for key in self._search.start_keys]

    def rounds(self) -> Iterator[Round]:
        for index in range(len(self._studies)):
            self._current = index
            yield from self._trials()
            self._enter_finalists()
        summary.show_fresh_seeds(self._studies, self.terminal)
        yield from super().rounds()

    def _trials(self) -> Iterator[Round]:
        ended = self._retry_failed()
        finished = (job for trial in ended if trial.status == "finished" for job in self._jobs(trial))
        yield self._round(ended, due=[job for job in finished if job.checkpoints and not job.result])  # a lost result
        while True:
            trials, settings = self._search.trials, self._search.settings
            if running := [trial for trial in trials if trial.status == "running"]:
                level = min(len(trial.scores) for trial in running)
                yield from self._advance([trial for trial in running if len(trial.scores) == level])
            elif points := sampler.propose(self._search, min(settings.batch, (settings.trials or 0) - len(trials))):
                self._add(points)
            else:
                break

    def _retry_failed(self) -> list[Trial]:
        """As in any sweep, what failed gets another try. Returns the other trials that have ended."""
        failed = (trial for trial in self._search.trials if trial.status == "failed" and trial.key)
        again = (trial.replace(status="running", error=None) for trial in failed)
        self._save(self._search.with_trials(*again))
        lacking = (t for t in self._search.trials if not all(job.config_file.exists() for job in self._jobs(t)))
        self._save(self._search.with_trials(*self._checked([t for t in lacking if t.status == "running"])))
        if done := [trial for trial in self._search.trials if trial.status != "running"]:
            self.terminal.say(f"{counted(len(done), 'trial')} of {store.shown(self.folder)} had ended already.")
            self._close(done)
        else:
            self.terminal.say(f"Searching, in {store.shown(self.folder)}")
        return done

    def _jobs(self, trial: Trial) -> list[Job]:
        return self._search.jobs(trial, self.folder)

    def _round(self, trials: Sequence[Trial], due: Collection[Job]) -> Round:
        starts, labels = self._search.space.starts, dict[Job, str]()
        for trial in trials:
            for start, jobs in zip(starts, self._search.jobs_by_env(trial, self.folder), strict=False):
                labels |= dict.fromkeys(jobs, trial.label + f" id={start.env.id}" * (len(starts) > 1))
        return Round(labels, due, True, False)

    def _save(self, study: Study) -> None:
        self._studies[self._current] = study
        SearchRecord.of(self._studies).write(self.folder)

    def _add(self, points: Sequence[Mapping[str, Any]]) -> None:
        first = len(self._search.trials) + 1
        trials = [
            Trial(number=number, point=dict(point), method=self._search.method)
            for number, point in enumerate(points, first)
        ]
        settled = list(self._checked(trials))
        self._save(self._search.with_trials(*settled))
        self._announce(settled)

    def _checked(self, trials: Sequence[Trial]) -> Iterator[Trial]:
        """Values that are each valid may not be together. That fails the trial, and the others get their folders."""
        specs, templates = {}, self._templates
        for trial in trials:
            try:
                specs[trial.number] = list(map(_like, self._search.space.specs(trial.point), templates))
            except InputError as error:
                yield trial.replace(status="failed", error=str(error))
        workers = self._plan.capacity.at_once()
        by_env = [
            check_each([own[env] for own in specs.values()], self._address, workers, template.folder)
            for env, template in enumerate(templates)
        ]
        for trial, *results in zip([each for each in trials if each.number in specs], *by_env, strict=True):
            if problems := self._plan.launcher.blocking(each for found in results for each in found.problems):
                yield trial.replace(status="failed", error="\n".join(dict.fromkeys(problems)))
                continue
            key, *others = (found.spec.config_key for found in results)
            trial = trial.replace(key=key, other_keys=tuple(others))
            for jobs, found, template in zip(
                self._search.jobs_by_env(trial, self.folder), results, templates, strict=True
            ):
                for job, seed in zip(jobs, self._search.space.seeds, strict=True):
                    layout.write_job(job, found.spec.replace(seed=seed), template.folder)
            yield trial

    def _advance(self, trials: Sequence[Trial]) -> Iterator[Round]:
        """Takes the trials, which are all at the same rung, to the next."""
        rung = rungs.rungs(self._search)[len(trials[0].scores)]
        queued, jobs = self._slurm.waiting, [job for trial in trials for job in self._jobs(trial)]
        due = [job for job in jobs if job in queued or rungs.is_due(job, rung)]
        for job in (job for job in jobs if job not in queued):
            if job in due:
                job.write_config(job.spec.with_timeout(self._search.space.start.train.timeout))
                job.pause_at(rung.step(job))
            if not job.is_over:
                job.reopen()
        yield (trained := self._round(trials, due))
        self.pass_on_warnings(trained)
        self._save(rungs.judged(self._search, trials, self.folder, rung))
        judged = [self._search.trials[trial.number - 1] for trial in trials]
        self._close(judged)
        self._announce(judged)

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
        before = sum(trial.status != "running" for trial in self._search.trials) - len(ended)
        for count, trial in enumerate(ended, before + 1):
            head = f"[{count}/{self._search.settings.trials}] {trial.label}"
            if trial.error:
                self.terminal.say(f"{head} failed: {trial.error.splitlines()[0]} ({outcome.point_text(trial)})", "red")
            else:
                what, style = ("finished", "") if trial.status == "finished" else ("stopped early", "dim")
                score = number(self._search.best_of(trial))
                self.terminal.say(f"{head} {what}: {self._search.measure} {score} ({outcome.point_text(trial)})", style)

    def _enter_finalists(self) -> None:
        study = self._search
        self.labels |= {key: trial.label for trial in reversed(study.trials) for key in trial.keys}
        self.labels |= dict.fromkeys(study.start_keys, study.untuned)
        firsts = {trial.keys: trial for trial in reversed(study.trials) if trial.keys != study.start_keys}
        distinct = [trial for trial in study.ranked if firsts.get(trial.keys) is trial]
        finalists = distinct[: study.settings.finalists]
        numbers = tuple(trial.number for trial in finalists)
        self._save(study.replace(finalists=numbers, importance=sampler.importance(study)))
        jobs = dict(self.record.jobs)
        for trial in finalists:
            for (source, *_), template in zip(study.jobs_by_env(trial, self.folder), self._templates, strict=True):
                for seed in study.fresh_seeds:
                    spec = source.spec.with_timeout(study.space.start.train.timeout).replace(seed=seed)
                    if spec.name not in jobs:
                        layout.write_job(Job(self.folder / "jobs" / spec.name), spec, source.folder)
                        jobs[spec.name] = jobs[template.name]
        self.record = self.record.replace(jobs=jobs)
        self.record.write(self.folder)
        summary.show_finalists(self._search, self.terminal)

    def conclude(self, selection: Selection) -> Selection:
        """Returns the selection, with the search's verdict and its failed trials."""
        record, selection = outcome.decided(SearchRecord.of(self._studies), selection)
        outcome.write_result(record, selection, self.folder)
        record.write(self.folder)
        failed = [self._failure(each, t) for each in self._studies for t in each.trials if t.status == "failed"]
        return selection.replace(failed=(*selection.failed, *failed))

    def _failure(self, study: Study, trial: Trial) -> Failure:
        failed_jobs = (
            job.folder for job in study.jobs(trial, self.folder) if job.result and job.result.status == "failed"
        )
        source = store.relative(next(failed_jobs, self.folder / "search.json"), self.folder)
        return Failure(source=source, error=trial.error or "", label=f"{trial.label} ({outcome.point_text(trial)})")


def _like(spec: JobSpec, untuned: Job) -> JobSpec:
    """If the untuned config is on SB3's engine, perhaps from an earlier release, `auto` keeps its rivals there."""
    spec = layout.with_kept_start(spec, untuned)
    stays = (spec.train.engine, untuned.spec.train.engine) == ("auto", "sb3")
    return spec.replace(train=spec.train.replace(engine="sb3")) if stays else spec
