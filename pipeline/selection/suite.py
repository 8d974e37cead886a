"""Puts the scores of several tasks on one scale, and ranks the methods that ran on all of them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipeline import stats
from pipeline.records import Aggregate, Gap, Selection, TaskSelection
from pipeline.selection.ranking import sample_of
from pipeline.selection.statistics import estimates
from pipeline.selection.statistics.sequential import alpha_per_look
from pipeline.selection.statistics.significance import gaps_from_zero

LEFT_OUT = "is left out of the "  # earlier releases went on with "IQM"
NO_OVERALL_SCORE = "has no overall score"
Methods = Mapping[str, Mapping[str, str]]  # by label: the key of the method's config on each task, by the task's model


class Suite(NamedTuple):
    """`tasks` are those that could be scaled. `scales` and each method's `scores` have an item for each of them."""

    tasks: list[TaskSelection]
    scales: list[tuple[float, float]]  # the scores that count as 0 and as 1
    methods: Methods
    scores: dict[str, list[estimates.Sample]]  # by label, for the methods that ran on all those tasks
    notes: list[str]  # on the tasks that had to be left out

    @property
    def baseline(self) -> str | None:
        """The label of the method that `compare.against` names on every task."""
        keys = {(task.model, config.key) for task in self.tasks for config in task.configs if config.is_baseline}
        named = (label for label in self.scores if keys <= self.methods[label].items())
        return next(named, None) if len(keys) == len(self.tasks) else None

    def gaps(self, pairs: Sequence[tuple[str, str]]) -> list[Gap]:
        """Tests the first method's IQM against the second's, for each pair of labels."""
        iqms = {label: estimates.iqm_estimate(self.scores[label]) for pair in pairs for label in pair}

        def difference(a: str, b: str) -> estimates.Estimate:
            found = estimates.combined([(1, iqms[a]), (-1, iqms[b])])
            has_seeds = min(map(len, (*self.scores[a], *self.scores[b]))) > 1
            return found if has_seeds else found._replace(seeds=estimates.Variance())

        return gaps_from_zero([difference(*pair) for pair in pairs], self.alpha)

    @property
    def alpha(self) -> float:
        """The level of a test, which is lower if seeds were added in rounds."""
        return min((alpha_per_look(task.compare.max_seeds) for task in self.tasks), default=stats.ALPHA)


def methods_by_label(tasks: Sequence[TaskSelection]) -> Methods:
    """Within one sweep, the configs that have the same label on different tasks are one method."""
    methods: dict[str, dict[str, str]] = {}
    for task in tasks:
        for config in task.configs:
            methods.setdefault(config.label, {})[task.model] = config.key
    return methods


def methods_of(selection: Selection) -> Methods:
    """Returns the methods as the selection has ranked them, best first, and then those that have no overall score."""
    by_label = methods_by_label(selection.tasks)
    ranked = {each.label: each.keys or by_label[each.label] for each in selection.across_tasks}
    taken = {pair for keys in ranked.values() for pair in keys.items()}
    rest = {label: dict(keys.items() - taken) for label, keys in by_label.items() if label not in ranked}
    return ranked | {label: keys for label, keys in rest.items() if keys}


def suite_of(tasks: Sequence[TaskSelection], methods: Methods) -> Suite:
    """Only the methods that ran on every task set the scales, so one that ran on some changes no other's score."""
    complete = [keys for keys in methods.values() if all(task.model in keys for task in tasks)]
    suite = Suite([], [], methods, {}, [])
    for task in tasks:
        sign, floor = task.eval.sign, task.random_mean
        scaling = [c for c in task.configs if any(keys[task.model] == c.key for keys in complete)] or task.configs
        top = sign * max(sign * score for config in scaling for score in config.scores)
        relative = (floor, top) if floor is not None and sign * top > sign * floor else None
        if scale := task.eval.reference_for(task.env) or relative:
            suite.tasks.append(task)
            suite.scales.append(scale)
        else:
            suite.notes.append(f"{task.name} {LEFT_OUT}overall score, since no run on it beat random play.")
    by_key = [{config.key: config for config in task.configs} for task in suite.tasks]
    for label, keys in methods.items():
        if suite.tasks and all(task.model in keys for task in suite.tasks):
            own = zip(suite.tasks, by_key, suite.scales, strict=True)
            suite.scores[label] = [sample_of(c[keys[t.model]], t.episode_clusters).scaled(*ends) for t, c, ends in own]
    return suite


def across_tasks(suite: Suite) -> tuple[tuple[Aggregate, ...], list[str]]:
    """Returns the IQM of each method that ran on every task, best first, and notes on the other methods."""
    others = [label for label in suite.scores if label != suite.baseline] if (baseline := suite.baseline) else []
    gaps = dict(zip(others, suite.gaps([(label, baseline or "") for label in others]), strict=True))
    aggregates, notes = [], []
    breaking = {(task.model, config.key) for task in suite.tasks for config in task.configs if config.breaks_limits}
    for label, keys in suite.methods.items():
        if label in suite.scores:
            iqm, interval = estimates.stratified_iqm(suite.scores[label])
            gap = gaps.get(label)
            aggregates.append(
                Aggregate(
                    label=label,
                    iqm=iqm,
                    interval=interval,
                    keys=dict(keys),
                    against_baseline=gap,
                    breaks_limits=bool(keys.items() & breaking),
                )
            )
        elif any(task.model in keys for task in suite.tasks):
            notes.append(f"{label} {NO_OVERALL_SCORE}, since it has no result on some of the tasks.")
    return tuple(sorted(aggregates, key=lambda each: (each.breaks_limits, -each.iqm, each.label))), notes
