"""What came of a search. The verdict rests on the runs on fresh seeds alone."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from pipeline import store
from pipeline.config.stored import escaped
from pipeline.records import ConfigScore, Selection
from pipeline.search.record import START, SearchRecord, Trial
from pipeline.selection.labels import value_text
from pipeline.selection.tables import Rows
from pipeline.selection.verdict import counted, number
from pipeline.spec import JobSpec

BEST = "best.yaml"


def decided(record: SearchRecord, selection: Selection) -> SearchRecord:
    """Tuning helped only if the starting config is behind the leader by more than chance explains."""
    configs = [config for task in selection.tasks[:1] for config in task.configs]
    start = next((config for config in configs if config.label == START), None)
    numbers = {trial.label: trial.number for trial in record.trials}
    rival = next((config for config in configs if config.label in numbers), None)
    helped = rival is not None and (start is None or start.tied_with_leader is False)
    winner = numbers[rival.label] if rival and helped else None
    return record.model_copy(update={"winner": winner, "verdict": _verdict(start, rival, helped)})


def _verdict(start: ConfigScore | None, rival: ConfigScore | None, helped: bool) -> str:
    if rival is None:
        return "Tuning did not help: no trial gave other settings that finished on fresh seeds."
    theirs = f"{rival.label} has a test mean of {number(rival.mean)} on {counted(len(rival.scores), 'fresh seed')}"
    if start is None:
        return f"Tuning helped: {theirs}, where the untuned config failed."
    both = f"{theirs}, and the untuned config has {number(start.mean)}"
    if helped:
        return f"Tuning helped: {both}. The gap is more than chance explains."
    if rival.mean > start.mean:
        return f"Tuning did not help, as far as these seeds can tell: {both}. Chance could explain the gap."
    return f"Tuning did not help: {both}. No finalist did better."


def write_best(record: SearchRecord, folder: Path) -> None:
    """An experiment file that is complete in itself, so that no change to a preset reaches it."""
    winner = next((trial for trial in record.trials if trial.number == record.winner), None)
    spec = record.space.spec(winner.point) if winner else record.space.start
    values = {"preset": "none", **spec.plain(exclude={"seed", "preset", *JobSpec.FOUND}, exclude_defaults=True)}
    values["env"] = {"id": spec.env.id, **values.get("env", {})}
    whose = winner.label if winner else "the untuned config, since tuning did not help"
    text = yaml.safe_dump(escaped(values), sort_keys=False, allow_unicode=True)
    store.write_text(folder / BEST, f"# The settings of {whose}. Use them with experiment=PATH/TO/{BEST}.\n{text}")


def point_text(trial: Trial) -> str:
    return " ".join(f"{key}={value_text(value)}" for key, value in trial.point.items())


def tally(record: SearchRecord) -> Iterator[str]:
    statuses = [trial.status for trial in record.trials]
    words = {"finished": "finished", "pruned": "stopped early", "failed": "failed"}
    parts = (f"{statuses.count(status)} {word}" for status, word in words.items() if status in statuses)
    yield f"{counted(len(statuses), 'trial')} on {counted(len(record.space.seeds), 'seed')}: {', '.join(parts)}."
    if len(statuses) < (record.settings.trials or 0):
        yield "The space had no more points to try."
    if "pruned" in statuses:
        yield f"Early stopping saved {saving(record):.0%} of the training steps."


def saving(record: SearchRecord) -> float:
    """Against training in full each trial that did not fail."""
    budget = len(record.space.seeds) * record.space.start.train.total_timesteps
    return 1 - sum(min(trial.timesteps, budget) for trial in record.ranked) / (budget * len(record.ranked))


def trials_table(record: SearchRecord, most: int) -> Rows:
    keys = [dimension.key for dimension in record.space.dimensions]
    budget = len(record.space.seeds) * record.space.start.train.total_timesteps
    return ["trial", "validation", "trained", *(key.removeprefix("algo.") for key in keys)], [
        [
            f"{trial.number}{' (finalist)' * (trial.number in record.finalists)}",
            number(trial.scores[-1].best),
            f"{min(1, trial.timesteps / budget):.0%}",
            *(value_text(trial.point[key]) for key in keys),
        ]
        for trial in record.ranked[:most]
    ]
