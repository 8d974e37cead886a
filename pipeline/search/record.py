"""`search.json`: all that a search has decided so far. With the trials' folders, it is enough to continue from."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from pipeline.fields import Spec
from pipeline.records import Document, Job
from pipeline.search.space import Space
from pipeline.spec import ONLY_FOR_TEST, JobSpec, SearchSpec, in_order, short_id
from pipeline.storage import store


class Score(NamedTuple):
    """A trial's validation score, as means over its seeds: of the best checkpoint and, to break ties, of all.

    With `eval.direction=min` they are negated, so that higher is always better. On a suite they are means over the envs
    too, of the scores as `eval.reference` scales them or, without it, of the share of the other trials that it beats.
    """

    best: float
    curve: float
    excess: float = 0.0  # as `limits.excess` gives it, for the checkpoint that `best` is of

    @property
    def key(self) -> tuple[float, float, float]:
        """A higher one is better."""
        return -self.excess, self.best, self.curve


class Trial(Spec):
    """A trial, with a score for each rung that it reached, the end of training included. `key` is its config's key.

    On a suite, `other_keys` has its key on each env but the first, and `by_env` has each rung's score on each env.
    """

    number: int
    point: dict[str, Any]
    status: Literal["running", "finished", "pruned", "failed"] = "running"
    key: str | None = None
    scores: tuple[Score, ...] = ()
    timesteps: int = 0  # over all its seeds
    error: str | None = None
    method: str = ""  # as its study has it
    other_keys: tuple[str, ...] = ()
    by_env: tuple[tuple[Score, ...], ...] = ()

    @property
    def keys(self) -> tuple[str, ...]:
        """Its config's key on each env. It has none if it failed its check."""
        return (self.key, *self.other_keys) if self.key else ()

    @property
    def label(self) -> str:
        return f"{self.method} trial {self.number}".lstrip()

    @property
    def standing(self) -> tuple[float, ...]:
        """Returns a sort key, where higher is better: first how far the trial got, and then its score there."""
        return (0,) if self.status == "failed" or not self.scores else (len(self.scores), *self.scores[-1].key)


class Study(Spec):
    """The search for one algorithm. `finalists` and `winner` are trial numbers. With no winner, it stays untuned."""

    settings: SearchSpec
    space: Space
    start_key: str  # of the untuned config, as the check settled it
    trials: tuple[Trial, ...] = ()
    finalists: tuple[int, ...] = ()
    importance: dict[str, float] = {}
    winner: int | None = None
    verdict: str | None = None
    method: str = ""  # the algorithm's name, if the search tunes several
    other_start_keys: tuple[str, ...] = ()

    @property
    def start_keys(self) -> tuple[str, ...]:
        return self.start_key, *self.other_start_keys

    @property
    def untuned(self) -> str:
        """The label of the starting config."""
        return f"{self.method} untuned".lstrip()

    @property
    def has_references(self) -> bool:
        return all(start.eval.reference_for(start.env.id) for start in self.space.starts)

    @property
    def measure(self) -> str:
        """What `best_of` gives."""
        return (
            "validation"
            if not self.space.others
            else "scaled validation"
            if self.has_references
            else "share of trials beaten"
        )

    @property
    def identity(self) -> str:
        """Returns a hash of what must stay the same for a command to continue this search."""
        starts, settings = self.space.starts, self.settings.plain(exclude={"trials", "finalists", "fresh_seeds"})
        validation = [
            [s.task.key_without(*ONLY_FOR_TEST), in_order(s.data.validation) * s.data.is_keyed] for s in starts
        ]
        scales = [start.eval.reference_for(start.env.id) for start in starts] if self.space.others else None
        return store.fingerprint(
            [self.start_keys, validation, scales, self.space.plain(exclude={"start", "others"}), settings]
        )

    @property
    def fresh_seeds(self) -> range:
        first = max(self.space.seeds) + 1
        return range(first, first + self.settings.fresh_seeds)

    @property
    def ranked(self) -> list[Trial]:
        """Returns the finished and the pruned trials, best first."""
        scored = (trial for trial in self.trials if trial.status in ("finished", "pruned"))
        return sorted(scored, key=lambda trial: trial.standing, reverse=True)

    @property
    def sign(self) -> int:
        return 1 if self.space.others else self.space.start.eval.sign

    def best_of(self, trial: Trial) -> float:
        """Returns the trial's latest score, with the metric's own sign."""
        return self.sign * trial.scores[-1].best

    def jobs(self, trial: Trial, folder: Path) -> list[Job]:
        """Returns the trial's job for each env and seed, or no jobs if the trial failed its check."""
        return [job for own in self.jobs_by_env(trial, folder) for job in own]

    def jobs_by_env(self, trial: Trial, folder: Path) -> list[list[Job]]:
        def name(start: JobSpec, key: str) -> str:
            parts = short_id(start.algo.name), short_id(start.env.id), key[:8]
            return "-".join(
                [f"trial{trial.number}", *(map(store.slug, parts) if self.method or self.space.others else ())]
            )

        names = map(name, self.space.starts, self.start_keys) if trial.key else ()
        return [[Job(folder / "trials" / f"{each}-seed{seed}") for seed in self.space.seeds] for each in names]

    def with_trials(self: "S", *changed: Trial) -> "S":
        by_number = {trial.number: trial for trial in (*self.trials, *changed)}
        return self.replace(trials=tuple(by_number[number] for number in sorted(by_number)))


S = TypeVar("S", bound=Study)


class SearchRecord(Study, Document):
    """A search's state. It is the study of its first algorithm, and has those of any others."""

    KIND = "search"
    HAS_BACKUP = True

    others: tuple[Study, ...] = ()

    @property
    def studies(self) -> list[Study]:
        return [Study.model_construct(**{name: getattr(self, name) for name in Study.model_fields}), *self.others]

    @classmethod
    def of(cls, studies: Sequence[Study]) -> "SearchRecord":
        return cls.model_construct(**dict(studies[0]), others=tuple(studies[1:]))
