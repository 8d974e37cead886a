"""`search.json`: all that a search has decided so far. With the trials' folders, it is enough to continue from."""

from pathlib import Path
from typing import Any, Literal, NamedTuple

from pipeline.fields import Spec
from pipeline.records import Document, Job
from pipeline.search.space import Space
from pipeline.spec import ONLY_FOR_TEST, SearchSpec, in_order
from pipeline.storage import store

START = "untuned"  # the starting config's label


class Score(NamedTuple):
    """A trial's validation score, as means over its seeds: of the best checkpoint and, to break ties, of all.

    With `eval.direction=min` they are negated, so that higher is always better.
    """

    best: float
    curve: float


class Trial(Spec):
    """A trial, with a score for each rung that it reached, the end of training included. `key` is its config's key."""

    number: int
    point: dict[str, Any]
    status: Literal["running", "finished", "pruned", "failed"] = "running"
    key: str | None = None
    scores: tuple[Score, ...] = ()
    timesteps: int = 0  # over all its seeds
    error: str | None = None

    @property
    def label(self) -> str:
        return f"trial {self.number}"

    @property
    def standing(self) -> tuple[int, tuple[Score, ...]]:
        """Returns a sort key, where higher is better: first how far the trial got, and then its score there."""
        return (0, ()) if self.status == "failed" else (len(self.scores), self.scores[-1:])


class SearchRecord(Document):
    """A search's state. `finalists` and `winner` are trial numbers. With no winner, `best.yaml` is left untuned."""

    KIND = "search"
    HAS_BACKUP = True

    settings: SearchSpec
    space: Space
    start_key: str  # of the untuned config, as the check settled it
    trials: tuple[Trial, ...] = ()
    finalists: tuple[int, ...] = ()
    importance: dict[str, float] = {}
    winner: int | None = None
    verdict: str | None = None

    @property
    def identity(self) -> str:
        """Returns a hash of what must stay the same for a command to continue this search."""
        start, settings = self.space.start, self.settings.plain(exclude={"trials", "finalists", "fresh_seeds"})
        validation = [start.task.key_without(*ONLY_FOR_TEST), in_order(start.data.validation) * start.data.is_keyed]
        return store.fingerprint([self.start_key, validation, self.space.plain(exclude={"start"}), settings])

    @property
    def fresh_seeds(self) -> range:
        first = max(self.space.seeds) + 1
        return range(first, first + self.settings.fresh_seeds)

    @property
    def ranked(self) -> list[Trial]:
        """Returns the finished and the pruned trials, best first."""
        scored = (trial for trial in self.trials if trial.status in ("finished", "pruned"))
        return sorted(scored, key=lambda trial: trial.standing, reverse=True)

    def best_of(self, trial: Trial) -> float:
        """Returns the trial's latest score, with the metric's own sign."""
        return self.space.start.eval.sign * trial.scores[-1].best

    def jobs(self, trial: Trial, folder: Path) -> list[Job]:
        """Returns the trial's job for each seed, or no jobs if the trial failed its check."""
        seeds = self.space.seeds if trial.key else ()
        return [Job(folder / "trials" / f"trial{trial.number}-seed{seed}") for seed in seeds]

    def with_trials(self, *changed: Trial) -> "SearchRecord":
        by_number = {trial.number: trial for trial in (*self.trials, *changed)}
        return self.replace(trials=tuple(by_number[number] for number in sorted(by_number)))
