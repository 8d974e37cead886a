"""What came of a search. The verdict rests on the runs on fresh seeds alone."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product, repeat
from pathlib import Path

from pipeline import stats
from pipeline.config.stored import BEST, write_best, write_best_of_suite
from pipeline.evaluation.limits import BROKEN
from pipeline.records import ConfigScore, Gap, Selection, TaskSelection
from pipeline.search.record import SearchRecord, Study, Trial
from pipeline.selection.ranking import compared, sample_of
from pipeline.selection.select import summarised
from pipeline.selection.statistics.estimates import iqm_estimate
from pipeline.selection.statistics.significance import Comparison, gaps_of_pairs
from pipeline.selection.suite import NO_OVERALL_SCORE, Methods, methods_by_label, suite_of
from pipeline.selection.wording.labels import value_text
from pipeline.selection.wording.numbers import counted, number
from pipeline.selection.wording.suite import scale
from pipeline.selection.wording.tables import Rows
from pipeline.selection.wording.verdict import against_baseline, reworded
from pipeline.spec import short_id
from pipeline.storage.store import slug

_Pair = tuple[str, str]  # of labels


def _methods(record: SearchRecord, tasks: Sequence[TaskSelection]) -> Methods:
    """On some of a suite's envs, a finalist may be the very config that another one is, or that the untuned one is."""
    models = {config.key: task.model for task in tasks for config in task.configs}
    entered = {study.untuned: study.start_keys for study in record.studies}
    entered |= {
        t.label: t.keys
        for study in record.studies
        for t in study.trials
        if models.keys() >= {*t.keys} and t.number in study.finalists
    }
    own = {label: {models[key]: key for key in keys if key in models} for label, keys in entered.items()}
    return {**methods_by_label(tasks), **{label: keys for label, keys in own.items() if keys}}


class _Results:
    """What the configs scored on the fresh seeds: their test means on one env, or their IQMs on a suite."""

    def __init__(self, record: SearchRecord, selection: Selection) -> None:
        self.tasks = tasks = selection.tasks if record.space.others else selection.tasks[:1]
        self.methods = _methods(record, tasks) if record.space.others else methods_by_label(tasks)
        self._suite = suite_of(tasks, self.methods) if record.space.others else None
        by_key = {config.key: config for task in tasks for config in task.configs}
        configs = {label: [by_key[key] for key in keys.values()] for label, keys in self.methods.items()}
        self.sign, self.seeds = record.sign, {label: min(len(c.scores) for c in own) for label, own in configs.items()}
        self.intact = {
            label for label, own in configs.items() if len(own) == len(tasks) and not any(c.failed_seeds for c in own)
        }
        self.breaking = {label for label, own in configs.items() if any(config.breaks_limits for config in own)}
        self.scores = {label: own[0].mean for label, own in configs.items()}  # best first
        if self._suite:
            iqms = {label: iqm_estimate(own).value for label, own in self._suite.scores.items()}
            self.scores = dict(sorted(iqms.items(), key=lambda pair: (pair[0] in self.breaking, -pair[1])))

    def gaps(self, pairs: Sequence[_Pair]) -> dict[_Pair, Gap]:
        if self._suite or not pairs:
            return dict(zip(pairs, self._suite.gaps(pairs) if self._suite else (), strict=True))
        samples = [sample_of(config, self.tasks[0].episode_clusters) for config in self.tasks[0].configs]
        place = list(self.scores).index
        return dict(
            zip(pairs, gaps_of_pairs(samples, [(place(a), place(b)) for a, b in pairs], self.sign), strict=True)
        )

    def in_words(self, label: str) -> str:
        what = "an overall score" if self._suite else "a test mean"
        return f"{label} has {what} of {number(self.scores[label])} on {counted(self.seeds[label], 'fresh seed')}"


def decided(record: SearchRecord, selection: Selection) -> tuple[SearchRecord, Selection]:
    """Returns the search with its verdict, and the selection with that verdict and the tests that it rests on."""
    results = _Results(record, selection)
    studies, tests = zip(*(_decided(study, results) for study in record.studies), strict=True)
    verdict = " ".join([*(study.verdict or "" for study in studies), *_between_methods(studies, results)])
    if record.space.others:
        verdict += f" An overall score is the IQM over the tasks, where {scale(results.tasks)}."
        overall = summarised([task.replace(effects=()) for task in selection.tasks], results.methods)
        notes = (*(note for note in selection.notes if NO_OVERALL_SCORE not in note), *overall.notes)
        selection = overall.replace(failed=selection.failed, notes=tuple(dict.fromkeys(notes)), verdict=verdict)
    else:
        every = {pair: gap for own in tests for pair, gap in own.items()}
        configs = (_with_tests(task.configs, every if task in results.tasks else {}) for task in selection.tasks)
        selection = selection.replace(tasks=tuple(map(reworded, selection.tasks, configs, repeat(verdict))))
    return SearchRecord.of(studies), selection.replace(effects=())


def _decided(study: Study, results: _Results) -> tuple[Study, dict[_Pair, Gap]]:
    """A finalist that failed on a fresh seed is out, as a trial would be: its mean is that of its lucky seeds."""
    numbers = {trial.label: trial.number for trial in study.trials if trial.number in study.finalists}
    rivals = [label for label in results.scores if label in numbers and label in results.intact]
    tests = results.gaps([(rival, study.untuned) for rival in rivals if study.untuned in results.scores])
    winner, verdict = _verdict(study.untuned, rivals, tests, results)
    if not numbers:
        verdict = "No verdict on tuning: no trial gave other settings that could be trained."
    elif results.tasks and not results.scores:
        verdict = "No verdict on tuning: no run beat random play, so there is no scale. Set eval.reference."
    elif out := len(numbers.keys() - results.intact):
        verdict += f" {counted(out, 'finalist')} failed on a fresh seed, and had no part in this."
    verdict = verdict.replace(" on tuning", f" on tuning {study.method}".rstrip(), 1)
    return study.replace(winner=winner and numbers[winner], verdict=verdict), tests


def _with_tests(configs: Sequence[ConfigScore], tests: Mapping[_Pair, Gap]) -> tuple[ConfigScore, ...]:
    """Where the leaderboard compares a finalist with its untuned config, it shows the verdict's test of that pair."""

    def with_test(config: ConfigScore) -> ConfigScore:
        gap = tests.get((config.label, configs[0].label)) or tests.get((configs[0].label, config.label))
        return (
            compared(config, Comparison(gap.p_value, gap.outcome == "tied"))
            if gap and gap.outcome != "untested"
            else config
        )

    return tuple(map(with_test, configs))


def _verdict(
    start: str, rivals: Sequence[str], tests: Mapping[_Pair, Gap], results: _Results
) -> tuple[str | None, str]:
    """Tuning helped only if a finalist is ahead by more than chance explains. `rivals` are best first."""
    if not rivals:
        return None, "No verdict on tuning."
    if not (rivals := [rival for rival in rivals if rival not in results.breaking]):
        return None, "Tuning did not help: no finalist keeps the limits."
    best = results.in_words(rivals[0])
    if start in results.breaking:
        return rivals[0], f"Tuning helped: {best} and keeps the limits, which the untuned config does not."
    if start not in results.scores or results.seeds[start] < 2:
        cause = "the untuned config failed, so there is nothing to compare with. If that was not its own fault, resume"
        return rivals[0], f"No verdict on tuning: {best}, but {cause}."
    untuned = f"and the untuned config has {number(results.scores[start])}"
    for rival in (rival for rival in rivals if tests[rival, start].outcome == "better"):
        return rival, f"Tuning helped: {results.in_words(rival)}, {untuned}. The gap is more than chance explains."
    if results.sign * tests[rivals[0], start].difference > 0:
        doubt = "Chance could explain the gap."
        return None, f"Tuning did not help, as far as these seeds can tell: {best}, {untuned}. {doubt}"
    return None, f"Tuning did not help: {best}, {untuned}. No finalist did better."


def _chosen(study: Study) -> str:
    return study.trials[study.winner - 1].label if study.winner else study.untuned


def _between_methods(studies: Sequence[Study], results: _Results) -> Iterator[str]:
    """Compares each algorithm's chosen config. Those were chosen on the same seeds, so all possible pairs count."""
    if len(chosen := [label for label in results.scores if label in {*map(_chosen, studies)} - results.breaking]) < 2:
        return
    entered = ([s.untuned, *(s.trials[number - 1].label for number in s.finalists)] for s in studies)
    entered = ([label for label in own if label in results.scores] for own in entered)
    pairs = [pair for both in combinations(entered, 2) for pair in product(*both)]
    gaps = results.gaps([(a, b) if b == chosen[0] else (b, a) for a, b in pairs])
    yield f"With a budget of {counted(studies[0].settings.trials or 0, 'trial')} for each algorithm, {chosen[0]} leads."
    yield against_baseline({label: gaps[label, chosen[0]] for label in chosen[1:]})


def write_result(record: SearchRecord, selection: Selection, folder: Path) -> None:
    """Writes each algorithm's chosen settings. `best.yaml` has those of the algorithm that leads."""
    by_label = {_chosen(study): study for study in record.studies}
    leading = next((by_label[label] for label in _Results(record, selection).scores if label in by_label), record)
    for name, study in {BEST: leading, **files_by_method(record)}.items():
        specs = study.space.specs(study.trials[study.winner - 1].point) if study.winner else study.space.starts
        whose = _chosen(study) if study.winner else "the untuned config, which no trial was shown to beat"
        if study.space.others:
            write_best_of_suite(specs, whose, folder / name)
        else:
            write_best(specs[0], whose, folder / name)


def files_by_method(record: SearchRecord) -> dict[str, Study]:
    names = [slug(short_id(study.method)).casefold() for study in record.studies] if record.others else []
    files = (f"best-{name}{f'-{index + 1}' * (names.count(name) > 1)}.yaml" for index, name in enumerate(names))
    return dict(zip(files, record.studies, strict=False))


def point_text(trial: Trial) -> str:
    return " ".join(f"{key}={value_text(value)}" for key, value in trial.point.items())


def tally(record: Study) -> Iterator[str]:
    statuses = [trial.status for trial in record.trials]
    words = {"finished": "finished", "pruned": "stopped early", "failed": "failed"}
    parts = (f"{statuses.count(status)} {word}" for status, word in words.items() if status in statuses)
    envs = f" of {len(record.space.starts)} envs" if record.space.others else ""
    trials = f"{counted(len(statuses), 'trial')} of {record.method}".removesuffix(" of ")
    yield f"{trials} on {counted(len(record.space.seeds), 'seed')}{envs}: {', '.join(parts)}."
    if len(statuses) < (record.settings.trials or 0):
        yield "The space had no more points to try."
    if "pruned" in statuses:
        yield f"Early stopping saved {saving(record):.0%} of the training steps."


def saving(record: Study) -> float:
    """Against training in full each trial that did not fail."""
    return 1 - stats.mean([_share_trained(trial, record) for trial in record.ranked])


def _share_trained(trial: Trial, record: Study) -> float:
    budget = sum(start.train.total_timesteps for start in record.space.starts)
    return min(1, trial.timesteps / (len(record.space.seeds) * budget))


def trials_table(record: Study, most: int) -> Rows:
    keys = [dimension.key for dimension in record.space.dimensions]
    return ["trial", record.measure, "trained", *(key.removeprefix("algo.") for key in keys)], [
        [
            f"{trial.number}{' (finalist)' * (trial.number in record.finalists)}",
            number(record.best_of(trial)) + " (breaks the limits)" * (trial.scores[-1].excess >= BROKEN),
            f"{_share_trained(trial, record):.0%}",
            *(value_text(trial.point[key]) for key in keys),
        ]
        for trial in record.ranked[:most]
    ]
