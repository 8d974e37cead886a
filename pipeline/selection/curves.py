"""Works out how quickly each run learned, from the validation episodes that all its checkpoints played."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from pipeline import stats
from pipeline.evaluation.score_cache import ScoreCache
from pipeline.selection.entries import RunEntry
from pipeline.spec import Task

_NEARLY_ALL = 0.95
Curve = list[tuple[int, float]]  # each checkpoint's step and mean


class Learning(NamedTuple):
    """Says how quickly one run learned, or a config's runs on average."""

    timesteps: float
    curve_mean: float
    final_mean: float
    steps_to_reach: float | None


def validation_curve(entry: RunEntry, cache: ScoreCache) -> Curve:
    """A checkpoint that has been removed still counts, if its job scored it on the same episodes."""
    usable, episodes = (each for each in entry.candidates if each not in cache.failed), cache.task.eval.episodes
    means = {each.step: cache.mean(each, "validation", episodes) for each in usable}
    if entry.played and cache.can_adopt(entry.played):
        for step in entry.removed_steps:
            means[step] = stats.mean([each.score for each in entry.played.outcomes["validation"][str(step)][:episodes]])
    return sorted(means.items()) if entry.candidates else []


def is_whole(entry: RunEntry, cache: ScoreCache) -> bool:
    """Returns whether the run's curve has every checkpoint that it once had."""
    return not (entry.played and entry.removed_steps) or cache.can_adopt(entry.played)


def threshold(entries: Sequence[RunEntry], curves: Sequence[Curve], task: Task) -> float:
    """Returns the runs' common `train.stop_at`, or else 95% of the way from the worst checkpoint to the best config."""
    targets, sign = {entry.config.settings.get("train.stop_at") for entry in entries}, task.eval.sign
    is_as_trained = all(entry.played and entry.played.task == task.key for entry in entries if entry.candidates)
    if is_as_trained and len(targets) == 1 and (target := targets.pop()) is not None:
        return target
    peaks: dict[str, list[float]] = {}
    for entry, curve in zip(entries, curves, strict=True):
        if curve:
            peaks.setdefault(entry.config.key, []).append(max(sign * mean for _, mean in curve))
    worst, best = min(sign * mean for curve in curves for _, mean in curve), max(map(stats.mean, peaks.values()))
    return sign * (worst + _NEARLY_ALL * (best - worst))


def learning(entry: RunEntry, curve: Curve, target: float, sign: int) -> Learning:
    """A run that stopped early counts as keeping its last score, or learning quickly would lower its `curve_mean`."""
    (steps, final), budget = curve[-1], entry.config.settings["train.total_timesteps"]
    has_rule = any(entry.config.settings.get(f"train.{key}") is not None for key in ("stop_at", "patience"))
    trained = min(1, steps / budget) if has_rule else 1
    spans = [later - earlier for earlier, later in pairwise([0, *(step for step, _ in curve)])]  # uneven after `extend`
    area = sum(span * (each - final) for span, (_, each) in zip(spans, curve, strict=True))
    mean = final + trained * area / max(1, steps)
    reached = (step for step, each in curve if sign * each >= sign * target)
    return Learning(steps, mean, final, None if entry.task.eval.constraints else next(reached, None))
