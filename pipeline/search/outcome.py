"""What came of a search. The verdict rests on the runs on fresh seeds alone."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from pipeline import stats
from pipeline.config.stored import write_best
from pipeline.records import ConfigScore, Selection, TaskSelection
from pipeline.search.record import START, SearchRecord, Trial
from pipeline.selection.ranking import compared, sample_of
from pipeline.selection.statistics.significance import Comparison, compare_with_reference
from pipeline.selection.wording.labels import value_text
from pipeline.selection.wording.tables import Rows
from pipeline.selection.wording.verdict import counted, number, reworded


def decided(record: SearchRecord, selection: Selection) -> tuple[SearchRecord, Selection]:
    """Returns the search with its verdict, and the selection with that verdict and the tests that it rests on.

    A finalist that failed on a fresh seed is out, as a trial would be: its mean is that of its lucky seeds.
    """
    configs = {config.label: config for task in selection.tasks[:1] for config in task.configs}
    numbers = {trial.label: trial.number for trial in record.trials if trial.number in record.finalists}
    rivals = [config for label, config in configs.items() if label in numbers and not config.failed_seeds]
    tests = _against_untuned(configs[START], rivals, selection.tasks[0]) if START in configs else {}
    winner, verdict = _verdict(configs.get(START), rivals, tests, record.space.start.eval.sign)
    if not numbers:
        verdict = "No verdict on tuning: no trial gave other settings that could be trained."
    elif out := len(numbers) - len(rivals):
        verdict += f" {counted(out, 'finalist')} failed on a fresh seed, and had no part in this."
    tasks = tuple(
        reworded(task, _with_tests(task.configs, tests if task is selection.tasks[0] else {}), verdict)
        for task in selection.tasks
    )
    return record.replace(winner=winner and numbers[winner.label], verdict=verdict), selection.replace(tasks=tasks)


def _against_untuned(start: ConfigScore, rivals: Sequence[ConfigScore], task: TaskSelection) -> dict[str, Comparison]:
    reference, *samples = (sample_of(config, task.episode_clusters) for config in (start, *rivals))
    return dict(zip((rival.label for rival in rivals), compare_with_reference(reference, samples), strict=True))


def _with_tests(configs: Sequence[ConfigScore], tests: Mapping[str, Comparison]) -> tuple[ConfigScore, ...]:
    """Where the leaderboard compares a finalist with the untuned config, it shows the verdict's test of that pair."""
    leader = configs[0].label
    by_row = tests if leader == START else {START: tests[leader]} if leader in tests else {}
    return tuple(compared(config, by_row[config.label]) if config.label in by_row else config for config in configs)


def _verdict(
    start: ConfigScore | None, rivals: Sequence[ConfigScore], tests: Mapping[str, Comparison], sign: int
) -> tuple[ConfigScore | None, str]:
    """Tuning helped only if a finalist is ahead by more than chance explains. `rivals` are best first."""

    def score(config: ConfigScore) -> str:
        return f"{config.label} has a test mean of {number(config.mean)} on {counted(len(config.scores), 'fresh seed')}"

    if not rivals:
        return None, "No verdict on tuning."
    if start is None or len(start.scores) < 2:
        cause = "the untuned config failed, so there is nothing to compare with. If that was not its own fault, resume"
        return rivals[0], f"No verdict on tuning: {score(rivals[0])}, but {cause}."
    untuned = f"and the untuned config has {number(start.mean)}"
    for rival in rivals:
        if tests[rival.label].tied is False and sign * rival.mean > sign * start.mean:
            return rival, f"Tuning helped: {score(rival)}, {untuned}. The gap is more than chance explains."
    both = f"{score(rivals[0])}, {untuned}"
    if sign * rivals[0].mean > sign * start.mean:
        return (None, f"Tuning did not help, as far as these seeds can tell: {both}. Chance could explain the gap.")
    return None, f"Tuning did not help: {both}. No finalist did better."


def write_result(record: SearchRecord, folder: Path) -> None:
    if winner := next((trial for trial in record.trials if trial.number == record.winner), None):
        write_best(record.space.spec(winner.point), winner.label, folder)
    else:
        write_best(record.space.start, "the untuned config, which no trial was shown to beat", folder)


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
    return 1 - stats.mean([_share_trained(trial, record) for trial in record.ranked])


def _share_trained(trial: Trial, record: SearchRecord) -> float:
    return min(1, trial.timesteps / (len(record.space.seeds) * record.space.start.train.total_timesteps))


def trials_table(record: SearchRecord, most: int) -> Rows:
    keys = [dimension.key for dimension in record.space.dimensions]
    return ["trial", "validation", "trained", *(key.removeprefix("algo.") for key in keys)], [
        [
            f"{trial.number}{' (finalist)' * (trial.number in record.finalists)}",
            number(record.best_of(trial)),
            f"{_share_trained(trial, record):.0%}",
            *(value_text(trial.point[key]) for key in keys),
        ]
        for trial in record.ranked[:most]
    ]
