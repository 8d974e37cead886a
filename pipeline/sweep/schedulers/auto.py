"""Trains the trials of `algo=auto` in turns until the budget is used up, and then enters the best as the sweep's jobs.

A trial pauses after each turn, with the state that `resume` uses. A finalist is a copy of a trial, whose budget is the
steps that the trial has taken. So it is an ordinary job, and a rerun of its config gives the same weights.
"""

import shutil
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from pipeline.auto import outcome
from pipeline.auto.budget import Ledger, starting_steps
from pipeline.auto.record import AutoRecord
from pipeline.auto.standings import Standing, ranked, standings
from pipeline.config.files.scenarios import refreshed
from pipeline.console import summary
from pipeline.console.progress import AutoDisplay, ProgressDisplay
from pipeline.errors import RunError
from pipeline.evaluation.limits import BROKEN
from pipeline.evaluation.score_cache import Scores
from pipeline.launch import warm_up
from pipeline.launch.session import Session
from pipeline.launch.slurm_queue import SlurmQueue
from pipeline.provenance import environment
from pipeline.records import BEST_SO_FAR, Job, JobResult, Selection, SweepRecord, Turn
from pipeline.selection.wording.numbers import number
from pipeline.storage import store
from pipeline.sweep import layout
from pipeline.sweep.planning.auto_plan import slots
from pipeline.sweep.planning.plan import Plan
from pipeline.sweep.schedulers.grid import GridScheduler, Round


class AutoScheduler(GridScheduler):
    def __init__(self, plan: Plan, record: SweepRecord, folder: Path, session: Session, slurm: SlurmQueue) -> None:
        super().__init__(record, folder, session.terminal, plan)
        self._auto, self._session, self._slurm = AutoRecord.read(folder), session, slurm
        self._slots, self._is_remote = slots(plan, self._auto.trials[0].spec), plan.launcher.kind.is_remote
        self._zero = session.started - self._auto.seconds_used  # when the clock would have started with no breaks
        self._best: tuple[float, str] | None = None  # the best validation score so far, and its recipe

    def rounds(self) -> Iterator[Round]:
        if not self._auto.is_over:
            self._zero += warm_up.before_launch([trial.spec for trial in self._auto.trials], self._session)
            self.terminal.say(f"Training, in {store.shown(self.folder)}")
            queued = {own.job: own.job.turn or Turn() for own in self._standings() if own.job in self._slurm.waiting}
            self._reopen()
            while turns := queued or self._ledger().next_round():
                yield from self._take(turns)
                queued = {}
            # A trial that was interrupted has trained past its last checkpoint, and a finalist must end at one.
            if unsettled := [own.job for own in self._finalists() if not own.job.is_ended_or_paused]:
                yield from self._take(dict.fromkeys(unsettled, Turn(seconds=0)))
            self._enter_finalists()
        yield self._round(due=())
        self.labels = _labels([Job(self.folder / "jobs" / name) for name in self.record.jobs])
        jobs = self.round_of(())
        yield jobs._replace(due=[job for job in jobs.labels if not job.has_finished], is_announced=False)

    def _standings(self) -> list[Standing]:
        return standings(self._auto, self.folder)

    def _finalists(self) -> list[Standing]:
        return ranked(self._standings())[: self._auto.finalists]

    def _ledger(self) -> Ledger:
        self._save()
        return Ledger(self._auto, self._standings(), self._slots)

    def _save(self) -> None:
        self._auto = self._auto.replace(seconds_used=time.monotonic() - self._zero)
        self._auto.write(self.folder)

    def _round(self, due: Collection[Job]) -> Round:
        return Round({trial.job(self.folder): trial.recipe for trial in self._auto.trials}, due, True, False)

    def _reopen(self) -> None:
        """Makes every trial ready for another turn. As in any sweep, what failed gets another try."""
        for own in self._standings():
            if own.job not in self._slurm.waiting and not own.job.has_finished:
                if own.job.final_state_file.exists():
                    own.job.final_state_file.replace(own.job.state_file)
                own.job.write_config(own.trial.spec)  # train.timeout may have changed
                if own.job.result:
                    own.job.reopen()
        self._keep_best()

    def _take(self, turns: Mapping[Job, Turn]) -> Iterator[Round]:
        for job, turn in turns.items():
            if job not in self._slurm.waiting:
                job.give_turn(turn)
                job.reopen()
        steps = sum(starting_steps(own) for own in self._standings() if own.job in turns)
        self._auto, started = self._auto.replace(other_steps=self._auto.other_steps + steps), time.monotonic()
        yield (trained := self._round(due=turns))
        self.pass_on_warnings(trained)
        taken = [own for own in self._standings() if own.job in turns]
        for own in taken:
            if own.error:
                self.terminal.say(f"{trained.title(own.job)} failed: {own.error.splitlines()[0]}", "red")
            elif done := own.job.progress:
                changes = {"seconds": own.trial.seconds + done.seconds, "validation_seconds": done.validation_seconds}
                self._auto = self._auto.with_trials(own.trial.replace(**changes))
        if self._is_remote:  # waiting in a cluster's queue does not count
            longest = max((done.seconds for own in taken if (done := own.job.progress)), default=0)
            self._zero += time.monotonic() - started - longest
        self._keep_best()

    def _keep_best(self) -> None:
        """Copies the best checkpoint so far to a place of its own, so that it is at hand however the command ends."""
        for own in (each for each in self._finalists()[:1] if each.best.excess < BROKEN):
            store.copy_folder(own.job.checkpoint(own.best.step), self.folder / BEST_SO_FAR)
            self._best = own.trial.spec.eval.sign * own.best.mean, own.trial.recipe

    def display(self, jobs: Round) -> ProgressDisplay:
        if not jobs.are_trials:
            return super().display(jobs)
        titles, sign = {job: jobs.labels[job] for job in jobs.due}, self._auto.trials[0].spec.eval.sign
        steps = Ledger(self._auto, everyone := self._standings(), self._slots).used.steps
        before = {own.job: own.step for own in everyone}

        def used() -> AutoDisplay.Used:
            since = sum(max(0, progress.step - before[job]) for job in titles if (progress := job.progress))
            return time.monotonic() - self._zero, self._auto.seconds, int(steps + since), self._auto.steps

        return AutoDisplay(titles, self.terminal, used, self._best, sign)

    def on_stop(self) -> None:
        if not self._auto.is_over:
            if not self._is_remote:  # on a cluster, the round's time may have been spent in the queue
                self._save()
            self._keep_best()
            if self._best:
                score = f"It scores {number(self._best[0])} on the validation episodes, and has not been tested."
                self.terminal.say(
                    f"The best agent so far is saved in {store.shown(self.folder / BEST_SO_FAR)}. {score}"
                )

    def _enter_finalists(self) -> None:
        everyone, finalists = self._standings(), self._finalists()
        if not finalists:
            logs = store.shown(self.folder / "trials")
            raise RunError(f"every recipe failed. Each has its job.log under {logs}.")
        summary.show_trials(*outcome.trials_table(everyone), self.terminal)
        for own in (each for each in everyone if each.can_go_on and not each.job.is_over):
            best = own.trial.spec.eval.sign * own.best.mean if own.curve else None
            own.job.end(JobResult(status="pruned", timesteps=own.step, validation_mean=best, **environment()))
        earlier = Selection.find_intact(self.folder)  # its winner takes part again, in case nothing has got better
        jobs = [Job(self.folder / "jobs" / task.best.job) for task in (earlier.tasks if earlier else ())]
        jobs += map(self._finalist, finalists)
        self.record = self.record.replace(jobs={job.name: (refreshed(job.spec.eval)[0],) for job in jobs})
        self.record.write(self.folder)
        final_steps = round(self._ledger().final_cost().steps)
        self._auto = self._auto.replace(is_over=True, other_steps=self._auto.other_steps + final_steps)
        self._save()
        for own in (each for each in everyone if not each.trial.spec.train.keep_state):
            own.job.final_state_file.unlink(missing_ok=True)

    def _finalist(self, own: Standing) -> Job:
        spec = own.spec_until(own.step)
        if not (job := Job(self.folder / "jobs" / spec.name)).config_file.exists():
            layout.copy_progress(own.job, job, spec)
            for unvalidated in (each for each in job.checkpoints if int(each.name) > own.step):
                shutil.rmtree(unvalidated)
            shutil.copyfile(Scores.file(own.job.folder), Scores.file(job.folder))
            job.give_turn(Turn())
            layout.write_job(job, spec, own.job.folder)
        return job

    def conclude(self, selection: Selection) -> Selection:
        """A recipe that failed is only noted, since the others are there in case one does."""
        everyone = self._standings()
        notes = [
            f"The recipe {own.trial.recipe} failed: {own.error} See {store.relative(own.job.log_file, self.folder)}."
            for own in everyone
            if own.error
        ]
        return outcome.decided(selection, everyone, self.folder).replace(notes=(*selection.notes, *notes))


def _labels(jobs: Sequence[Job]) -> dict[str, str]:
    """Numbers the second and later configs of one recipe, which differ in the steps that they have trained."""
    labels, seen = {}, Counter[str | None]()
    for key, recipe in {job.spec.config_key: job.spec.label for job in jobs}.items():
        seen[recipe] += 1
        labels[key] = f"{recipe} ({seen[recipe]})" if seen[recipe] > 1 else str(recipe)
    return labels
