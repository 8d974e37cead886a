"""Says in words what the tasks of a suite show together."""

from collections.abc import Sequence

from pipeline.records import Selection, TaskSelection
from pipeline.selection.suite import LEFT_OUT
from pipeline.selection.wording.numbers import listed
from pipeline.selection.wording.verdict import against_baseline, is_uneven


def scale(tasks: Sequence[TaskSelection]) -> str:
    """Says what the scaled scores 0 and 1 stand for."""
    fixed = [task.eval.reference_for(task.env) is not None for task in tasks]
    if all(fixed):
        return "0 and 1 are the reference scores of each task"
    relative = "0 is random play and 1 is the best run on each task"
    return f"{relative} that has no eval.reference" if any(fixed) else relative


def overall(selection: Selection) -> str:
    """Says which config leads over all the tasks, and which tasks were left out."""
    tasks, left_out = selection.tasks, [note for note in selection.notes if LEFT_OUT in note]
    if selection.grid and len(selection.across_tasks) < 2:
        return ""
    if len(tasks) < 2:
        return " ".join(left_out)
    included = [task for task in tasks if not any(note.startswith(f"{task.name} {LEFT_OUT}") for note in left_out)]
    uneven = [task.name for task in included if is_uneven(task.configs)]
    presets = (
        [f"Only some configs had a tuned preset on {listed(uneven, 'and')}, so the comparison is uneven."]
        if uneven
        else []
    )
    breaking = [each.label for each in selection.across_tasks if each.breaks_limits]
    if breaking and len(breaking) == len(selection.across_tasks):
        return " ".join(["No config keeps the limits on every task, so none leads.", *left_out])
    limits = [f"The limits are broken on some task by {listed(breaking, 'and')}."] if breaking else []
    return " ".join([selection.verdict or _ranking(selection, included), *limits, *presets, *left_out])


def _ranking(selection: Selection, tasks: Sequence[TaskSelection]) -> str:
    if not selection.across_tasks:
        return f"The {len(selection.tasks)} tasks are ranked one by one, and there is no overall score."
    (leader, *rivals), over = (
        [each for each in selection.across_tasks if not each.breaks_limits],
        f"Over {len(tasks)} tasks",
    )
    if gaps := {each.label: each.against_baseline for each in selection.across_tasks if each.against_baseline}:
        baseline = next(each for each in selection.across_tasks if each.label not in gaps)
        score = f"an overall score of {baseline.iqm:.2f}, where {scale(tasks)}"
        rounded = {label: gap.replace(difference=round(gap.difference, 2)) for label, gap in gaps.items()}
        rounded = {each.label: rounded[each.label] for each in (leader, *rivals) if each.label in gaps}
        return f"{over}, the baseline {baseline.label} has {score}. {against_baseline(rounded)}"
    score = f"{leader.iqm:.2f}, where {scale(tasks)}"
    if not rivals:
        return f"{over}, {leader.label} has an overall score of {score}."
    second, (ours, theirs) = rivals[0], (leader.interval, rivals[0].interval)
    if not (ours and theirs) or (ours[0] == ours[1] and theirs[0] == theirs[1]):
        doubt = "but these seeds show nothing of how much the scores vary, so the lead may be luck"
    elif not all(task.basis for task in selection.tasks):
        doubt = "but an earlier release stored intervals that are too narrow. Resume the sweep to judge the lead"
    elif not (overlapping := [each for each in rivals if not each.interval or each.interval[1] >= ours[0]]):
        doubt = "and no other config's interval reaches the leader's, so the lead is clear"
    else:
        lead = f"{over}, there is no clear winner. {leader.label} has an overall score of {score}."
        return f"{lead} {overlapping[0].label} has {overlapping[0].iqm:.2f}, and their intervals overlap."
    lead = f"{over}, {leader.label} has the best overall score: {score}."
    return f"{lead} {second.label} follows with {second.iqm:.2f}, {doubt}."
