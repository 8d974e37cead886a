"""Finds what each key of a grid does to the score, on average over the settings of the other keys."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pipeline import stats
from pipeline.records import ConfigScore, Effect, TaskSelection
from pipeline.selection.entries import Config
from pipeline.selection.ranking import sample_of
from pipeline.selection.statistics.estimates import Estimate, Variance, combined, weighted_sum
from pipeline.selection.statistics.sequential import alpha_per_look
from pipeline.selection.statistics.significance import gaps_from_zero
from pipeline.selection.suite import Suite
from pipeline.selection.wording.labels import distinguishing_keys, setting_of, value_text

_Contrast = tuple[str, str, str]  # a key, a value of it, and the value that this one is compared with
_Point = Mapping[str, Any]  # a config's value of each key that varies among the configs of its algorithm


def task_effects(task: TaskSelection) -> tuple[Effect, ...]:
    return _tested(_estimates(task), alpha_per_look(task.compare.max_seeds), task.eval.sign)


def suite_effects(suite: Suite) -> tuple[Effect, ...]:
    """Returns the mean, over the tasks, of each effect that all of them have, in scaled scores."""
    by_task, found = [_estimates(task) for task in suite.tasks], {}
    weights = [1 / (len(by_task) * (one - zero)) for zero, one in suite.scales]
    has_seeds = all(len(config.scores) > 1 for task in suite.tasks for config in task.configs)
    for contrast in (each for each in by_task[0] if all(each in own for own in by_task)):
        estimates, counts = zip(*(own[contrast] for own in by_task), strict=True)
        mean = combined(list(zip(weights, estimates, strict=True)))
        found[contrast] = mean if has_seeds else mean._replace(seeds=Variance()), min(counts)
    return _tested(found, suite.alpha, 1)


def _tested(found: Mapping[_Contrast, tuple[Estimate, int]], alpha: float, sign: int) -> tuple[Effect, ...]:
    """A grid over a single key gets no effects, since its leaderboard says the same."""
    if len({key for key, _, _ in found}) < 2:
        return ()
    gaps = gaps_from_zero([estimate for estimate, _ in found.values()], alpha, sign)
    rows = zip(found.items(), gaps, strict=True)
    return tuple(Effect(key=k, value=v, base=b, settings=count, gap=gap) for ((k, v, b), (_, count)), gap in rows)


def _estimates(task: TaskSelection) -> dict[_Contrast, tuple[Estimate, int]]:
    """Returns each effect, with the number of settings of the other keys that it is the mean over."""
    points = list(zip(task.configs, _points(task.configs), strict=True))
    found = {}
    for key in sorted({key for _, point in points for key in point}):
        baseline = [point[key] for config, point in points if config.is_baseline and key in point]
        values = {repr(point[key]): point[key] for _, point in points if key in point}.values()
        base, *others = sorted(values, key=lambda value: (value not in baseline, *_order(value)))
        for value in others:
            sides = [[(c, p) for c, p in points if key in p and repr(p[key]) == repr(each)] for each in (value, base)]
            if matches := list(_matches(key, *sides)):
                terms = [
                    (sign / (len(matches) * len(configs)), sample_of(config, task.episode_clusters))
                    for match in matches
                    for sign, configs in zip((1, -1), match, strict=True)
                    for config in configs
                ]
                found[key, value_text(value), value_text(base)] = weighted_sum(terms), len(matches)
    return found


def _points(configs: Sequence[ConfigScore]) -> Iterator[_Point]:
    """Each version of the user's code counts as another algorithm, so that no key is credited with an edit."""
    versions = Counter(file for file, _ in {pair for config in configs for pair in config.code.items()})
    edits = ([f"{file}@{own}" for file, own in config.code.items() if versions[file] > 1] for config in configs)
    names = [" ".join([config.settings["algo.name"], *own]) for config, own in zip(configs, edits, strict=True)]
    named = [(name, Config(config.key, config.settings)) for name, config in zip(names, configs, strict=True)]
    by_name = {name: [own for other, own in named if other == name] for name in names}
    keys = {name: _joined(distinguishing_keys(own), own) for name, own in by_name.items()}
    for name, own in named:
        yield {"algo": name} | {title: setting_of(own, key) for key, title in keys[name].items()}


def _joined(keys: Sequence[str], configs: Sequence[Config]) -> dict[str, str]:
    """Returns a title for each key. Keys that always change together count as the first of them, which names all."""
    groups: dict[tuple[int, ...], list[str]] = {}
    for key in keys:
        groups.setdefault(stats.numbered([repr(setting_of(config, key)) for config in configs]), []).append(key)
    return {own[0]: " with ".join(own) for own in groups.values()}


def _order(value: Any) -> tuple[bool, bool, float, str]:
    """Puts first what switches a feature off, and then the numbers in their order."""
    return bool(value), isinstance(value, str), value if isinstance(value, int | float) else 0, repr(value)


def _matches(key: str, *sides: Sequence[tuple[ConfigScore, _Point]]) -> Iterator[list[list[ConfigScore]]]:
    """Yields the configs of both sides, for each setting of the other keys that both sides have."""
    shared = sorted(set.intersection(*({name for _, point in side for name in point} for side in sides)) - {key})
    groups: dict[str, list[list[ConfigScore]]] = {}
    for index, side in enumerate(sides):
        for config, point in side:
            groups.setdefault(repr([point.get(name) for name in shared]), [[], []])[index].append(config)
    return filter(all, groups.values())
