"""Says in words whether the best agent and its baselines keep the limits."""

from collections.abc import Iterator

from pipeline.evaluation.limits import BROKEN
from pipeline.records import LimitScore, TaskSelection
from pipeline.selection.wording.numbers import number, span
from pipeline.spec import Constraint


def limit_text(constraint: Constraint) -> str:
    return " and ".join(f"at {'most' if sign > 0 else 'least'} {number(limit)}" for sign, limit in constraint.bounds)


def warning(task: TaskSelection) -> str:
    """Returns what must be said before anything else, or nothing if the best agent keeps the limits."""
    if task.best.validation_excess >= BROKEN:
        return "No agent keeps the limits, so do not use this one, which only comes closest. "
    if task.best.breaks_limits:
        return "The best agent kept the limits on validation, but breaks them on the test, so do not use it. "
    return ""


def sentences(task: TaskSelection) -> Iterator[str]:
    def said(who: str, each: LimitScore) -> str:
        constraint = task.eval.constraints[each.key]
        spread = f"95% interval {span(each.interval)}, worst episode {number(each.worst)}" if each.interval else ""
        spread = spread or (
            "the same in every episode" if each.worst == each.mean else f"worst episode {number(each.worst)}"
        )
        limit = f"the limit of {limit_text(constraint)} on the {constraint.reduce} of {each.key}"
        return (
            f"{who} {'keeps' if each.is_kept else 'breaks'} {limit}, with {number(each.mean)} on the test ({spread})."
        )

    yield from (said("The best agent", each) for each in task.best.limits)
    yield from (said(f"The baseline {own.name}", each) for own in task.baselines for each in own.limits)
    if task.best.validation_excess and not task.best.breaks_limits:
        yield "On validation it was so near a limit that other episodes may well break it."
