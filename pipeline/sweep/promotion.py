"""Registers each winner as a model version, and decides whether it takes the alias `champion`."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from pipeline.errors import PipelineError, RunError
from pipeline.evaluation.score_cache import Candidate, ScoreCache
from pipeline.records import Match, Promotion, Reason, Selection, TaskSelection
from pipeline.selection import challenge
from pipeline.selection.entries import Evaluating, RunEntry, read_candidate
from pipeline.selection.select import by_task, score_cache
from pipeline.sources import locate
from pipeline.spec import SweepSpec
from pipeline.tracking.mirror import MlflowMirror
from pipeline.tracking.registry import CHAMPION, Champion, Registration, model_lock
from pipeline.tracking.stores.connection import Connection, cause
from pipeline.usercode import is_edited

_PROMOTES = ("first", "better", "champion_unusable")
_UNDECIDED = ("never", "not_compared", "decided_before")


def promote(
    selection: Selection,
    entries: Sequence[RunEntry],
    folder: Path,
    sweep: SweepSpec,
    connection: Connection,
    mirror: MlflowMirror,
    evaluating: Evaluating,
) -> tuple[Selection, list[str]]:
    """Returns the selection with what was decided, which is saved too, and a line on each winner for the terminal.

    The mirror's block has ended. A decision that is on record stays there, unless this makes a new one.
    """
    tasks, lines, groups = [], [], by_task(entries)
    for task in selection.tasks:
        name, rule = sweep.tracking.model or task.model, sweep.tracking.rule
        try:
            with ExitStack() as stack:
                stack.enter_context(model_lock(name))
                registration = Registration(connection, name, task, folder / task.best.agent)
                if sweep.tracking.register is not False:
                    registration.register(mirror.run_id)
                promotion = _Contest(name, task, groups[task.name], folder, sweep, evaluating, stack).held(registration)
            lines.append(f"{'Warning' if promotion.reason == 'not_compared' else 'Registry'}: {promotion.message}")
        except Exception as error:  # a server may have no registry, or keep it from this user
            message = f"the winner on {task.name} could not be registered: {cause(error)}"
            promotion = Promotion(model=name, rule=rule, reason="failed", message=message)
            lines.append(f"{'Registry' if isinstance(error, RunError) else 'Warning'}: {message}")
        is_on_record = task.promotion and task.promotion.model == name and task.promotion.version
        keeps = is_on_record and promotion.reason in ("decided_before", "failed")
        tasks.append(task if keeps else task.replace(promotion=promotion))
    if (decided := selection.replace(tasks=tuple(tasks))) != selection:
        decided.write(folder)
        mirror.send_selection()
    return decided, lines


class _Decision(NamedTuple):
    reason: Reason
    why: str = ""
    match: Match | None = None


class _Contest:
    """One winner against the champion of its model. Envs are started only if episodes must be played."""

    def __init__(
        self,
        name: str,
        task: TaskSelection,
        entries: Sequence[RunEntry],
        folder: Path,
        sweep: SweepSpec,
        evaluating: Evaluating,
        stack: ExitStack,
    ) -> None:
        self._name, self._task, self._entries, self._folder = name, task, entries, folder
        self._sweep, self._evaluating, self._stack = sweep, evaluating, stack
        self._winner = next(c for entry in entries for c in entry.candidates if c.source == task.best.source)
        self._env = entries[0].task
        self._only_looks = sweep.tracking.register is False
        self._agent_of = cache(self._fetch)

    def held(self, registration: Registration) -> Promotion:
        """Decides, moves the alias accordingly, and returns the record of that."""
        champion, version = registration.champion(), registration.version
        before = champion.version if champion else None
        if version is None and not self._only_looks:
            decision = _Decision("decided_before")
        elif version and (version == before or (registration.is_ranked and not self._asks_again(registration))):
            decision = _Decision("decided_before", "it was compared before, so the alias stays as it was set")
        else:
            decision = self._decide(champion)
        promoted = decision.reason in _PROMOTES and not self._only_looks
        if not self._only_looks and (decision.reason not in _UNDECIDED or (version and version == before)):
            registration.rank(is_champion=promoted)
        return Promotion(
            model=self._name,
            rule=self._sweep.tracking.rule,
            promoted=promoted,
            only_looked=self._only_looks,
            reason=decision.reason,
            message=self._message(decision, version, before),
            version=version,
            champion_before=before,
            champion=version if promoted else before,
            comparison=decision.match,
        )

    def _asks_again(self, registration: Registration) -> bool:
        """Whether to decide again: by another rule, after no decision, or in a new sweep, whose data may be new."""
        tracking, earlier = self._sweep.tracking, self._task.promotion
        if earlier:
            return earlier.rule != tracking.rule or earlier.only_looked or earlier.reason in ("not_compared", "failed")
        return registration.is_new_to_the_sweep and bool(tracking.model or tracking.promote)

    def _decide(self, champion: Champion | None) -> _Decision:
        tracking, random = self._sweep.tracking, self._task.against_random
        if tracking.rule == "never":
            return _Decision("never", "tracking.promote is never")
        if self._task.best.breaks_limits:
            return _Decision("breaks_limits", "the best agent does not keep the limits")
        if champion is None:
            return _Decision("first", f"the model had no {CHAMPION}")
        if random and random.outcome == "worse" and random.keeps_limits:
            return _Decision("worse_than_random", "the best agent is worse than random play")
        if self._task.best.unreliable and not champion.is_unreliable:
            return _Decision("unreliable", "the best agent's score is unreliable")
        if champion.is_overwritten:
            return _Decision("champion_unusable", f"the files of version {champion.version} had been overwritten")
        if champion.validation_mean is None and not tracking.model:
            return _Decision("not_compared", "no selection registered that version")
        if tracking.model and (edited := [env for env, file in self._env.sources.items() if is_edited(file)]):
            fix = f"To compare them on today's code, run evaluate on this sweep with env.id={self._env.id}"
            return _Decision("not_compared", f"{edited[0]} has been edited since this sweep was scored. {fix}")
        if champion.is_unreliable and not self._task.best.unreliable and tracking.rule == "higher":
            return _Decision("champion_unusable", f"the score of version {champion.version} was unreliable")
        try:
            is_better, match = self._compare(champion)
            excesses = self._excesses(champion)
        except PipelineError as error:
            fix = "Put that right and repeat the command, or move the alias in MLflow"
            return _Decision("not_compared", f"the two could not be compared: {str(error).rstrip('.')}. {fix}")
        if match.champion_breaks_limits:
            return _Decision("better", f"version {champion.version} does not keep the limits", match)
        if (ours := excesses[0]) != (theirs := excesses[1]):
            safer = "the best agent" if ours < theirs else f"version {champion.version}"
            return _Decision(
                "better" if ours < theirs else "not_better", f"{safer} keeps the limits more surely", match
            )
        doubt = ", which is not significantly better" if tracking.rule == "significant" and not is_better else ""
        return _Decision("better" if is_better else "not_better", challenge.in_words(match) + doubt, match)

    def _compare(self, champion: Champion) -> tuple[bool, Match]:
        """A model that is named after its task had all its versions chosen on the same validation episodes."""
        tracking, settings, own = self._sweep.tracking, self._task.eval, self._task.candidates[0]
        if tracking.model or tracking.rule == "significant":
            return challenge.on_test(
                self._winner, self._agent_of(champion), self._cache, tracking.rule == "significant"
            )
        ours, theirs = own.validation_mean, champion.validation_mean
        if own.episodes != settings.max_episodes:
            ours = challenge.validation_mean(self._winner, self._cache)
        if theirs is None or champion.validation_episodes != settings.max_episodes:
            theirs = challenge.validation_mean(self._agent_of(champion), self._cache)
        match = Match(split="validation", episodes=settings.max_episodes, winner_mean=ours, champion_mean=theirs)
        return settings.sign * ours > settings.sign * theirs, match

    def _excesses(self, champion: Champion) -> list[float]:
        """Limits come before scores, as in a selection. Returns the winner's excess, and then the champion's."""
        if not self._task.eval.constraints:
            return [0, 0]
        return [challenge.validation_excess(each, self._cache) for each in (self._winner, self._agent_of(champion))]

    @cached_property
    def _cache(self) -> ScoreCache:
        return score_cache(self._entries, self._stack.enter_context(self._evaluating(self._entries)))

    def _fetch(self, champion: Champion) -> Candidate:
        """A download goes into the sweep's folder, which a cluster's nodes can see."""
        scratch = self._stack.enter_context(TemporaryDirectory(prefix=".draft-", dir=self._folder))
        ((source, folder),) = locate(f"models:/{self._name}/{champion.version}", self._sweep, Path(scratch)).items()
        return read_candidate(folder, source)

    def _message(self, decision: _Decision, version: int | None, before: int | None) -> str:
        name, why, takes_it = self._name, decision.why, decision.reason in _PROMOTES
        if self._only_looks and decision.reason != "decided_before":
            fix = "To register it, repeat the command with tracking.register=true."
            effect = f"{'would' if takes_it else 'would not'} become the {CHAMPION} of {name}"
            return f"nothing was registered, since tracking.register is false. The best agent {effect}: {why}. {fix}"
        if version is None:
            return f"the best agent was registered as {name} before, and has since been deleted or renamed."
        if takes_it or version == before:
            replaced = f" It replaces version {before}: {why}." if takes_it and before else ""
            return f"the best agent is models:/{name}@{CHAMPION} (version {version}).{replaced}"
        holder = f"The {CHAMPION} is still version {before}" if before else f"The model has no {CHAMPION}"
        return f"the best agent is models:/{name}/{version}. {holder}: {why}."
