"""Shows the progress that jobs write into their folders: live bars on a terminal, plain lines in a pipe."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table

from pipeline.console.terminal import SECONDS_BETWEEN_LINES, Terminal
from pipeline.records import Job, JobResult, Progress
from pipeline.selection.wording.numbers import number
from pipeline.storage import store

_QUIET_SECONDS = 60  # with no word from a job for this long, its rate and time left no longer hold


class ProgressDisplay:
    """`titles` names each job for people. With `announces`, each job's warnings and its end get a line."""

    def __init__(self, titles: Mapping[Job, str], terminal: Terminal, announces: bool = True) -> None:
        self._titles, self._terminal, self.announces = titles, terminal, announces
        self.jobs = titles.keys()
        self._open = list(titles)
        self._next_line: dict[Job, float] = {}
        self._warned = dict.fromkeys(titles, 0)
        self._stalled: set[Job] = set()
        self._last_change: dict[Job, tuple[Progress, float]] = {}
        self._live = Live(console=terminal.console, auto_refresh=False, transient=True)

    def __enter__(self) -> "ProgressDisplay":
        if self._terminal.is_live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def update(self) -> None:
        running = {}
        for job in list(self._open):
            if (progress := job.progress) and progress.phase == "paused":
                self._open.remove(job)
            elif progress:
                running[job] = progress
                self._warn(job, progress.warnings)
                self._warn_of_stall(job)
            elif result := job.result:
                self._open.remove(job)
                self._warn(job, result.warnings)
                if self.announces:
                    self._announce(job, result)
        self._show(running)

    def _show(self, running: Mapping[Job, Progress]) -> None:
        if self._terminal.is_live:
            self._live.update(self._bars(running), refresh=True)
        else:
            self._lines(running)

    def _warn(self, job: Job, warnings: Sequence[str]) -> None:
        for warning in warnings[self._warned[job] :] if self.announces else ():
            self._terminal.warn(f"{self._titles[job]}: {warning}")
        self._warned[job] = len(warnings)

    def _warn_of_stall(self, job: Job) -> None:
        if (stall := job.stall) is None:
            self._stalled.discard(job)
        elif job not in self._stalled:
            self._stalled.add(job)
            fix = f"Its stack is in {store.shown(job.log_file)}. train.timeout would end such a job."
            self._terminal.warn(f"{self._titles[job]} has stalled: {stall}. {fix}")

    def _announce(self, job: Job, result: JobResult) -> None:
        head = f"[{len(self._titles) - len(self._open)}/{len(self._titles)}] {self._titles[job]}"
        if result.test_mean is None:
            cause = (result.error or "").partition("\n")[0]
            self._terminal.say(f"{head} {result.status}: {cause}", "red")
        else:
            work = f"{result.timesteps:,} steps" + (f" in {result.train_seconds:.1f} s" if result.train_seconds else "")
            work += f", ended by train.{result.stopped_by}" if result.stopped_by else ""
            self._terminal.say(f"{head} finished: test mean {number(result.test_mean)}, {work}")

    def _lines(self, running: Mapping[Job, Progress]) -> None:
        now = time.monotonic()
        for job, progress in running.items():
            if now >= self._next_line.setdefault(job, now + SECONDS_BETWEEN_LINES):
                del self._next_line[job]
                self._terminal.say(f"{self._titles[job]}: {', '.join(filter(None, self._facts(job, progress)))}")

    def _bars(self, running: Mapping[Job, Progress]) -> Table:
        facts = (Column(justify="right", no_wrap=True) for _ in range(4))
        table = Table.grid(Column(overflow="fold"), Column(ratio=1), *facts, padding=(0, 2), expand=True)
        for job, progress in running.items():
            bar = ProgressBar(job.spec.train.total_timesteps, progress.step)
            table.add_row(self._terminal.text(self._titles[job]), bar, *self._facts(job, progress))
        total = len(self._titles)
        table.add_row(f"{total - len(self._open)} of {total} jobs", ProgressBar(total, total - len(self._open)))
        return table

    def _facts(self, job: Job, progress: Progress) -> list[str]:
        """The share done, the rate, the time left and the latest score."""
        if job not in self._last_change or self._last_change[job][0] != progress:
            self._last_change[job] = progress, time.monotonic()
        quiet, total = time.monotonic() - self._last_change[job][1], job.spec.train.total_timesteps
        rate, left = progress.rate, str(progress.phase)
        if job in self._stalled:
            rate, left = 0, "stalled"
        elif progress.phase == "training" and quiet > _QUIET_SECONDS:
            rate, left = 0, f"no step for {_duration(quiet)}"
        elif progress.phase == "training" and rate:
            left = f"{_duration(max(0, total - progress.step) / rate)} left"
        score = "" if progress.validation_mean is None else f"score {number(progress.validation_mean)}"
        return [f"{min(1, progress.step / total):.0%}", f"{rate:,.0f} steps/s" if rate else "", left, score]


class AutoDisplay(ProgressDisplay):
    """Shows a round of `algo=auto` as one line. `best` has the best validation score so far, and its recipe."""

    Used = tuple[float, float | None, int, int | None]  # the seconds used and their limit, then the same for steps

    def __init__(
        self,
        titles: Mapping[Job, str],
        terminal: Terminal,
        used: Callable[[], Used],
        best: tuple[float, str] | None,
        sign: int,
    ) -> None:
        super().__init__(titles, terminal, announces=False)
        self._used, self._best, self._sign, self._line_due = used, best, sign, 0.0

    def _show(self, running: Mapping[Job, Progress]) -> None:
        if not running:
            return
        for job, progress in running.items():
            score = None if progress.breaks_limits else progress.validation_mean
            if score is not None and (not self._best or self._sign * score > self._sign * self._best[0]):
                self._best = score, self._titles[job]
        seconds, most_seconds, steps, most_steps = self._used()
        spent = [f"{_duration(seconds)} of {_duration(most_seconds)}"] if most_seconds else []
        spent += [f"{steps:,} of {most_steps:,} steps"] if most_steps else []
        best = (
            f" The best validation score so far is {number(self._best[0])}, by {self._best[1]}." if self._best else ""
        )
        line = f"{', '.join(spent)}.{best} Training {', '.join(self._titles[job] for job in running)}."
        if self._terminal.is_live:
            done = max(seconds / (most_seconds or math.inf), steps / (most_steps or math.inf))
            self._live.update(Group(ProgressBar(1, done), self._terminal.text(line)), refresh=True)
        elif time.monotonic() >= self._line_due:
            self._line_due = time.monotonic() + SECONDS_BETWEEN_LINES
            self._terminal.say(line)


def _duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds))).removeprefix("0:")
