"""Finds what has changed since a sweep's last selection. If nothing has, that selection stays as it is."""

from collections.abc import Iterator, Mapping, Sequence

from pipeline.agent.manifest import damage_in
from pipeline.evaluation.score_cache import Candidate
from pipeline.records import Basis, Selection, TaskSelection
from pipeline.selection.wording.numbers import counted
from pipeline.spec import Task, flattened


def on_same_episodes(
    earlier: Sequence[TaskSelection], task: Task, basis: Basis, candidates: Sequence[Candidate]
) -> TaskSelection | None:
    """Returns the earlier result that was measured on the episodes and the data that `task` has now."""
    weights = {each.source: each.weights_sha256 for each in candidates}
    for before in earlier:
        if before.basis:
            is_same = (before.basis.task, before.basis.procedure) == (basis.task, basis.procedure)
        else:  # version 2 of the format has only the model's name, which covers the task, its opponents and its data
            pool = (weights.get(source, "") for source in before.opponents)
            is_same = (before.model, before.eval.order) == (task.against(pool).model_name, task.eval.order)
        if is_same:
            return before
    return None


def on_task(earlier: Sequence[TaskSelection], name: str, task: Task) -> TaskSelection | None:
    """Returns the earlier result on that task, whatever its data was then."""
    return next((each for each in earlier if (each.basis.task == task.key if each.basis else each.name == name)), None)


def can_keep(before: TaskSelection, candidates: Sequence[Candidate]) -> bool:
    """Whether the earlier choice still holds. It does if only checkpoints that lost have gone, as after `clean`."""
    if _may_mix_up_agents(before):
        return False
    chosen = _chosen(before)
    intact = (each for each in candidates if each.source not in chosen or not damage_in(each.folder))
    return not any(_candidate_changes(before, {each.source: each.weights_sha256 for each in intact}))


def _may_mix_up_agents(task: TaskSelection) -> bool:
    """Version 2 of the format matched a game's returns with its agents by position, which was wrong for some games."""
    return bool(task.eval.opponents) and not task.basis


def _chosen(task: TaskSelection) -> set[str]:
    return {task.best.source, *task.opponents, *(source for config in task.configs for source in config.picks)}


def _candidate_changes(before: TaskSelection, weights: Mapping[str, str]) -> Iterator[str]:
    """`weights` has the hash of each candidate that there is now, by its source."""
    known = {each.source: each.weights_sha256 for each in before.candidates}
    if added := [source for source, own in weights.items() if known.get(source, "new") not in (own, None)]:
        yield f"it has {counted(len(added), 'new checkpoint')}"
    left = {each.job for each in before.candidates if each.source in weights}
    if gone := {each.job for each in before.candidates} - left:
        yield f"it has lost {counted(len(gone), 'job')}"
    elif missing := sorted(_chosen(before) - weights.keys()):
        yield f"{missing[0]} is damaged or gone"


def described(earlier: Selection, selection: Selection) -> Iterator[str]:
    """Yields a sentence for each earlier result that the new selection replaces, with the cause."""
    for before in earlier.tasks:
        taken = {each.basis.task for each in earlier.tasks if each is not before and each.basis}
        after = _successor(before, [each for each in selection.tasks if not (each.basis and each.basis.task in taken)])
        if after is None:
            yield f"The result on {before.name} is gone, since the sweep no longer has jobs on that task."
        elif after.replace(promotion=None) != before.replace(promotion=None):
            causes = " and ".join(_causes(before, after))
            is_same = after.best.source == before.best.source
            winner = "The winner is the same." if is_same else f"The winner was {before.best.source}."
            yield f"The result on {before.name} has changed, since {causes}. {winner}"


def _successor(before: TaskSelection, tasks: Sequence[TaskSelection]) -> TaskSelection | None:
    def likeness(after: TaskSelection) -> tuple[bool, bool]:
        return after.model == before.model, bool(before.basis and after.basis and before.basis.task == after.basis.task)

    return max((each for each in tasks if each.env == before.env), key=likeness, default=None)


def _causes(before: TaskSelection, after: TaskSelection) -> list[str]:
    old, new = (flattened({"eval": each.eval.plain(), "compare": each.compare.plain()}) for each in (before, after))
    changed = sorted(key.removesuffix(".options") for key in old | new if old.get(key) != new.get(key))
    if before.basis and after.basis:
        old, new = before.basis.data, after.basis.data
        changed += sorted(name for name in old | new if old.get(name) != new.get(name))
        if not changed and before.basis.procedure != after.basis.procedure:
            changed.append("the way in which the episodes are played")
    causes = [f"{', '.join(changed)} changed"] if changed else []
    causes += _candidate_changes(before, {each.source: each.weights_sha256 or "" for each in after.candidates})
    if causes:
        return causes
    if before.model != after.model:
        return ["the env or its data changed"]
    if _may_mix_up_agents(before):
        return ["its games were scored again, with each return matched to its agent by id"]
    if not before.basis:
        return ["its intervals now also allow for the luck of the test episodes"]
    return ["the baselines played again" if before.baselines != after.baselines else "the sweep's other jobs changed"]
