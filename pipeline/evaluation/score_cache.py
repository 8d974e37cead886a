"""Remembers which episodes each candidate has played on a task, and has the missing ones played."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from pipeline import stats
from pipeline.errors import PipelineError
from pipeline.evaluation import limits
from pipeline.records import Document
from pipeline.seeds import Split
from pipeline.spec import AgentId, Task

# Episodes are played this many at once, and episode i always in row i % BLOCK of a full-width batch.
# The last bits of a matrix product depend on its shape, and a last bit can change an episode.
BLOCK = 10
OUTCOMES = ("wins", "draws", "losses")  # of a game
_REQUESTS_TO_SHARE = 16


@dataclass(frozen=True)
class Candidate:
    """An agent folder. `source` is its name in the selection."""

    folder: Path
    source: str
    step: int
    weights_sha256: str


class EpisodeResult(NamedTuple):
    score: float
    capped: bool
    info: dict[str, float]
    returns: tuple[float, ...] = ()  # each agent's, where there are several
    identity: tuple[str | None, str] | None = None  # as `EpisodeLog` gives it
    margins: tuple[tuple[float, ...], ...] = ()  # by opponent and side: its return less the other sides' mean
    agents: tuple[AgentId, ...] = ()  # the ids that `returns` belong to. Earlier releases stored none.
    steps: int = 0  # the env steps that it took, which earlier releases did not store either
    constant_action: tuple[float, ...] = ()  # of a test episode that kept to one action, in shares of its range


@dataclass(frozen=True)
class Request:
    """The candidate plays these episodes, against `eval.opponents` and `opponents`. A subclass changes who plays."""

    candidate: Candidate
    task: Task
    split: Split
    episodes: range
    opponents: tuple[Candidate, ...] = ()
    is_traced: bool = False  # the answer then has a `Trace` for each episode, in place of its result

    @property
    def named_opponents(self) -> dict[str, str]:
        return {} if isinstance(self, PairingRequest) else self.task.eval.opponents

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier releases queued requests with a field for each of the subclasses, and a node may still load one."""
        types = {"at_random": RandomRequest, "rule": RuleRequest, "alone": ReplayRequest, "is_pairing": PairingRequest}
        vars(self).update(state)
        object.__setattr__(self, "__class__", next((types[name] for name in types if state.get(name)), type(self)))


class RandomRequest(Request):
    """Random actions take the candidate's place, in its env."""


@dataclass(frozen=True, kw_only=True)
class RuleRequest(Request):
    """A rule takes the candidate's place, in its env but without its wrappers."""

    rule: str


class ReplayRequest(Request):
    """The candidate plays one episode at a time, in a new process."""


class PairingRequest(Request):
    """The candidate plays a game against `opponents` only, and not against `eval.opponents`."""


Answer = list[EpisodeResult] | PipelineError
Evaluate = Callable[[Iterable[Request]], Iterable[tuple[Request, Answer]]]


class Scores(Document):
    """The episodes that a job has played, by checkpoint step, so that selection need not play them again."""

    KIND = "scores"

    task: str
    procedure: str = ""
    outcomes: dict[Split, dict[str, list[EpisodeResult]]]

    @property
    def may_mix_up_agents(self) -> bool:
        """Returns whether it has games from a release that stored no ids, and so could mix up agents' returns."""
        results = (each for by_step in self.outcomes.values() for own in by_step.values() for each in own)
        return any(each.margins and not each.agents for each in results)


class ScoreCache:
    def __init__(self, task: Task, play: Evaluate, opponents: Sequence[Candidate] = ()) -> None:
        self.task = task.against(each.weights_sha256 for each in opponents)
        self.opponents, self.evaluate = tuple(opponents), play
        self.failed: dict[Candidate, str] = {}
        self._results: dict[Split, dict[Candidate, list[EpisodeResult]]] = {"validation": {}, "test": {}}

    def play(self, candidates: Sequence[Candidate], split: Split, episodes: int) -> list[Candidate]:
        """Brings each candidate up to `episodes`, and returns those that have not failed."""
        wanted = [c for c in dict.fromkeys(candidates) if c not in self.failed]
        behind = [c for c in wanted if len(self.results(c, split)) < episodes]
        # Loading an agent costs about as much as a few episodes, so work is cut up only when it is scarce.
        size = BLOCK * -(-episodes * len(behind) // (BLOCK * _REQUESTS_TO_SHARE))
        chunks = ((c, chunk) for c in behind for chunk in self._chunks(len(self.results(c, split)), episodes, size))
        requests = (Request(each, self.task, split, chunk, self.opponents) for each, chunk in chunks)
        for request, answer in sorted(self.evaluate(requests), key=lambda pair: pair[0].episodes.start):
            if isinstance(answer, PipelineError):
                self.failed.setdefault(request.candidate, str(answer))
            else:
                self._results[split].setdefault(request.candidate, []).extend(answer)
        return [candidate for candidate in wanted if candidate not in self.failed]

    def test_baseline(self, candidate: Candidate, kind: type[Request] = Request) -> Answer:
        return self.test_like(kind(candidate, self.task, "test", range(0), self.opponents))

    def test_like(self, request: Request) -> Answer:
        """Returns all test episodes of the request's player, which cannot win. They are not cached."""
        requests = (replace(request, episodes=chunk) for chunk in self._chunks(0, self.task.eval.test_episodes, BLOCK))
        answers = [answer for _, answer in sorted(self.evaluate(requests), key=lambda pair: pair[0].episodes.start)]
        errors = (answer for answer in answers if isinstance(answer, PipelineError))
        return next(errors, None) or [result for answer in answers if isinstance(answer, list) for result in answer]

    def replay(self, candidate: Candidate, episodes: range) -> list[float] | PipelineError:
        """Returns the scores of those test episodes when they are played alone."""
        ((_, answer),) = self.evaluate([ReplayRequest(candidate, self.task, "test", episodes, self.opponents)])
        return answer if isinstance(answer, PipelineError) else [result.score for result in answer]

    def _chunks(self, start: int, stop: int, size: int) -> list[range]:
        """Sequential episodes are not shared out, since each request must play from the first."""
        inner = () if self.task.eval.is_sequential else range(start - start % size + size, stop, size)
        return [range(*pair) for pair in pairwise([start, *inner, stop])]

    def results(self, candidate: Candidate, split: Split) -> list[EpisodeResult]:
        return self._results[split].get(candidate, [])

    def scores(self, candidate: Candidate, split: Split) -> list[float]:
        return [outcome.score for outcome in self.results(candidate, split)]

    def mean(self, candidate: Candidate, split: Split, episodes: int | None = None) -> float:
        return stats.mean(self.scores(candidate, split)[:episodes])

    def excess(self, candidate: Candidate, episodes: int | None = None) -> float:
        """Returns `limits.excess` for the candidate's validation episodes. It is 0 if there are no constraints."""
        return limits.excess((each.info for each in self.results(candidate, "validation")[:episodes]), self.task.eval)

    def to_scores(self) -> Scores:
        by_step = {split: {str(c.step): o for c, o in known.items()} for split, known in self._results.items()}
        return Scores(task=self.task.key, procedure=self.task.procedure, outcomes=by_step)

    def can_adopt(self, scores: Scores) -> bool:
        return (scores.task, scores.procedure) == (self.task.key, self.task.procedure) and not scores.may_mix_up_agents

    def adopt(self, scores: Scores, checkpoints: Iterable[Candidate]) -> None:
        for candidate in checkpoints if self.can_adopt(scores) else ():
            for split, by_step in scores.outcomes.items():
                self._results[split][candidate] = list(by_step.get(str(candidate.step), []))


def mean_return(results: Sequence[EpisodeResult], metric: str) -> float:
    return stats.mean([each.score if metric == "return" else each.info["return"] for each in results])


def info_means(outcomes: Sequence[EpisodeResult]) -> dict[str, float]:
    keys = dict.fromkeys(key for outcome in outcomes for key in outcome.info)
    return {key: stats.mean([o.info[key] for o in outcomes if key in o.info]) for key in keys}
