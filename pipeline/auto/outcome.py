"""Says what `algo=auto` chose, and whether more of its budget is likely to help."""

from collections.abc import Sequence
from pathlib import Path

from pipeline import stats
from pipeline.auto.standings import Standing, ranked
from pipeline.config.stored import BEST, write_best
from pipeline.evaluation.limits import BROKEN
from pipeline.records import Job, Selection, TaskSelection
from pipeline.selection.wording.numbers import counted, number
from pipeline.selection.wording.tables import Rows
from pipeline.selection.wording.verdict import without_comparison

# Shares of the winner's lead over random play: the least gain that is worth more time, and one that must be ruled out.
_WORTHWHILE, _LARGE = 0.02, 0.1


def decided(selection: Selection, everyone: Sequence[Standing], folder: Path) -> Selection:
    """Writes `best.yaml`, and returns the selection with the choice in place of a verdict on its configs."""
    for task in selection.tasks:  # there is one, unless nothing could be scored
        spec = Job(folder / "jobs" / task.best.job).spec
        own = next(each for each in everyone if (each.trial.recipe, each.trial.spec.seed) == (spec.label, spec.seed))
        train = own.spec_until(task.best.step).train.replace(checkpoint_every=task.best.step or None)
        write_best(
            spec.replace(train=train), f"the recipe {spec.label}, which train the best agent", folder / BEST, True
        )
        tried = counted(len({each.trial.recipe for each in everyone}), "recipe")
        choice = f"algo=auto tried {tried}, and chose {spec.label}: {own.trial.description}."
        selection = selection.replace(tasks=(without_comparison(task, f"{choice} {_outlook(own, task)}"),))
    return selection


def _outlook(own: Standing, task: TaskSelection) -> str:
    """Compares the best two checkpoints of each half of the winner's training, on their common episodes."""
    if task.best.breaks_limits:
        return "More training may find an agent that keeps the limits, if any policy can."
    if (random := task.against_random) and random.outcome != "better" and random.keeps_limits:
        if task.eval.sign * random.difference > 0:
            return "Its lead over random play could be chance. It needs more training, or more eval.test_episodes."
        return "Nothing has been learned yet. More training may help, but check the env's reward first."
    early = [each for each in own.curve if 2 * each.step <= own.step]
    if not early:
        return "The run was too short to tell whether more training would help."
    halves = [sorted(half, key=lambda each: each.merit)[-2:] for half in (early, own.curve[len(early) :])]
    before, after = ([stats.mean(one) for one in zip(*(each.scores for each in half), strict=True)] for half in halves)
    gain, sign = stats.mean(after) - stats.mean(before), task.eval.sign
    lead = abs(random.difference) if random else 0
    scores = f"from {number(sign * stats.mean(before))} to {number(sign * stats.mean(after))}"
    change = f"in the second half of its training, its validation score went {scores}"
    if task.games and gain <= _WORTHWHILE * lead:
        return "Its score against these opponents has levelled off, but it may still be learning to beat stronger ones."
    interval = stats.t_interval([later - earlier for earlier, later in zip(before, after, strict=True)])
    if gain <= _WORTHWHILE * lead:
        if interval and interval[1] <= _LARGE * lead:
            return f"More training is unlikely to help much: {change}."
        return f"More training may not help: {change}, but the episodes vary too much to be sure."
    if interval and interval[0] > 0:
        return f"More training is likely to help: {change}."
    return f"More training may help: {change}, but that could be chance."


def trials_table(everyone: Sequence[Standing]) -> Rows:
    """Returns a row for each trial, best first."""
    rows, best_first = [], ranked(everyone)
    for own in (*best_first, *(each for each in everyone if each not in best_first)):
        spec = own.trial.spec
        best = number(spec.eval.sign * own.best.mean) if own.curve else ""
        best += " (breaks the limits)" if own.curve and own.best.excess >= BROKEN else ""
        score = ", then ".join(filter(None, [best, own.error and "failed"]))
        spent = [f"{own.step:,}", f"{own.trial.seconds:.0f}"]
        rows.append([own.trial.recipe, str(spec.seed), score, *spent, own.trial.description])
    return ["recipe", "seed", "best validation score", "steps", "seconds", "what it is"], rows
