"""The verdict, on drawn and on chosen scores."""

from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.records import Selection
from pipeline.search.outcome import decided, write_result
from pipeline.search.record import SearchRecord, Trial
from pipeline.search.space import Space
from pipeline.spec import EvalSpec, SearchSpec
from tests.support.config import job, write
from tests.support.scores import episode_scores, result_of, run_of

POOR, GOOD = [95, 100, 105, 98, 102], [490, 495, 480, 499, 485]


def outcome(untuned, *finalists):
    """Each argument has a config's score or its episodes' scores on each fresh seed, or None where it failed."""
    trials = [Trial(number=number, point={}) for number in range(1, len(finalists) + 1)]
    scores = {"untuned": untuned} | {trial.label: own for trial, own in zip(trials, finalists, strict=True)}
    runs = [run_of(label, seed, score) for label, own in scores.items() for seed, score in enumerate(own)]
    task = result_of(runs)
    space = SimpleNamespace(start=SimpleNamespace(eval=EvalSpec()), others=())
    record = SearchRecord.model_construct(
        settings=None, start_key="", space=space, trials=trials, finalists=[trial.number for trial in trials]
    )
    return decided(record, Selection(tasks=(task,), failed=()))


@pytest.mark.parametrize(
    ("scores", "winner", "words"),
    [
        ([POOR, GOOD], 1, "Tuning helped: trial 1"),
        ([[9] * 5, [500] * 5, [500] * 5, [500] * 5], 1, "Tuning helped"),
        ([GOOD, POOR], None, "No finalist did better"),
        ([[500] * 5, [500] * 5], None, "Tuning did not help"),
        ([POOR, [500, 499, None, None, None], GOOD], 2, "1 finalist failed on a fresh seed"),
        ([POOR, [500, 100, 900, 1500, 90], GOOD], 2, "Tuning helped: trial 2"),
        ([[None] * 5, GOOD], 1, "No verdict on tuning: trial 1"),
        ([POOR, [None] * 5], None, "No verdict"),
        ([POOR], None, "No verdict"),
    ],
)
def test_verdicts(scores, winner, words):
    record, _ = outcome(*scores)
    assert record.winner == winner and words in record.verdict


@pytest.mark.parametrize("within", [0, 1])
def test_tuning_is_seldom_said_to_help_when_all_configs_are_alike(within):
    rng = np.random.default_rng(0)
    assert np.mean([outcome(*episode_scores(rng, 4, 5, within))[0].winner is not None for _ in range(300)]) < 0.05


def test_the_leaderboard_shows_the_test_that_the_verdict_rests_on():
    spread = np.array([-2, -1, 0, 1, 2.0])
    scores = [(spread + mean).tolist() for mean in (0, 3.3, 1, 0.5)]
    assert (
        result_of([run_of(str(n), *pair) for n, own in enumerate(scores) for pair in enumerate(own)])
        .configs[-1]
        .tied_with_leader
    ), "among all six pairs, this gap could be chance"
    record, selection = outcome(*scores)
    untuned = selection.tasks[0].configs[-1]
    assert selection.tasks[0].verdict.startswith("Tuning helped") and record.winner == 1
    assert (untuned.label, untuned.tied_with_leader) == ("untuned", False) and untuned.p_value < 0.05


def test_the_best_settings_load_with_their_text_and_with_the_scenario_file_as_it_is_now(workdir):
    file = write(workdir / "weeks.csv", "week\n1\n")
    start = job("env.kwargs.widths='64,64'", "eval.scenarios=weeks.csv", "eval.test_scenarios=[{week:9}]")
    record = SearchRecord(settings=SearchSpec(), space=Space(start=start, seeds=(0,), dimensions=()), start_key="")
    write_result(record, Selection(tasks=(), failed=()), workdir)
    write(file, "week\n2\n")
    loaded = job("experiment=best.yaml")
    assert loaded.config_key == start.config_key and loaded.env.kwargs == {"widths": "64,64"}
    assert [loaded.eval.scenarios_of(split) for split in ("validation", "test")] == [({"week": 2},), ({"week": 9},)]
