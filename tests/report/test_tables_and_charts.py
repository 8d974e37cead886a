import re

import pytest

from pipeline.records import (
    Aggregate,
    BaselineScore,
    CandidateScore,
    Failure,
    Finalist,
    ScenarioScore,
    Selection,
    Tournament,
)
from pipeline.report import charts, page
from pipeline.selection.wording import tables
from pipeline.spec import EvalSpec
from pipeline.tracking import appearance
from tests.support.scores import result_of, run_of


def ranked(**scores):
    return result_of([run_of(label, *pair) for label, own in scores.items() for pair in enumerate(own)])


def column(table, name):
    header, rows = table
    return [row[header.index(name)] for row in rows]


def checkpoint(job, rating=None):
    source = f"jobs/{job}/checkpoints/1"
    return CandidateScore(source=source, job=job, step=1, validation_mean=0, episodes=1, rating=rating)


def test_only_equal_scores_are_called_tied():
    task = ranked(a=[9, 10, 11], b=[9, 10, 11], c=[8, 9, 11], d=[-91, -90, -89], e=[-100])
    standings = ["", "tied", "no clear difference", "clearly worse", "too few seeds"]
    assert column(tables.leaderboard(task), "vs #1") == standings


def test_a_leaderboard_has_and_explains_only_the_columns_that_say_something():
    lone = ranked(a=[3])
    assert tables.leaderboard(lone) == (["config", "test score"], [["a", "3"]])
    assert len(tables.leaderboard_legend(lone)) == 1

    first, second = (task := ranked(a=[5, 6], b=[1, 3])).configs
    configs = first.replace(curve_mean=4, steps_to_reach=1000), second.replace(curve_mean=1)
    task = task.replace(configs=configs, threshold=5)
    assert column(tables.leaderboard(task), "steps to 5") == ["1,000", "not reached by all"]
    explained = [sentence.split('"')[1] for sentence in tables.leaderboard_legend(task)]
    assert explained == ["test score", "95% interval", "p", "checkpoint average", "steps to 5"]


def test_a_suite_counts_failed_seeds_also_where_all_of_a_configs_failed():
    tasks = ranked(a=[1, None], b=[1, 2]), ranked(a=[1, 2], b=[None, None])
    labels = "a id=X seed=1", "b id=Y seed=0", "b id=Y seed=1"
    failed = tuple(Failure(source=label, error="", label=label) for label in labels)
    suite = Selection(tasks=tasks, failed=failed, across_tasks=(Aggregate(label="a", iqm=0.5, interval=None),))
    assert tables.across_tasks(suite)[1] == [["1", "a", "0.50", "1 of 4"], ["", "b", "none", "2 of 4"]]


@pytest.mark.parametrize(("direction", "wins"), [("max", "3 of 3 episodes"), ("min", "0 of 3 episodes")])
def test_a_baseline_has_a_count_of_wins_its_info_keys_and_a_line(direction, wins):
    rule = BaselineScore(name="rule", test_mean=1, difference=1, interval=None, outcome="better", test_info={"kW": 7})
    scenarios = [ScenarioScore(number=n, options=None, score=2, baselines={"rule": 1}) for n in (1, 2, 3)]
    task = ranked(a=[2]).replace(baselines=(rule,), scenarios=tuple(scenarios), eval=EvalSpec(direction=direction))
    table = tables.baselines(task.replace(best=task.best.replace(test_info={"kW": 5})))
    assert column(table, "the agent wins") == ["", wins] and column(table, "mean kW") == ["5", "7"]
    assert [(line.name, line.score) for line in charts.references(task)] == [("rule", 1)]
    assert not charts.references(task.replace(eval=EvalSpec(test_env_kwargs={"year": 2})))


def test_a_config_keeps_its_colour_whatever_its_rank_and_the_winner_is_drawn_last(tmp_path):
    tasks = ranked(a=[2], b=[1]), ranked(a=[1], b=[2])
    colours = appearance.colours(tasks)
    assert colours == appearance.colours(tasks[::-1]) == dict(zip("ab", appearance.PALETTE, strict=False))
    for task, order in zip(tasks, ["ba", "ab"], strict=True):
        task = task.replace(candidates=(checkpoint("a0"), checkpoint("b0")))
        (plots,) = page._section(task, tmp_path, colours)["plots"]
        assert re.findall("fill: (#\\w{6})", plots["dots"]) == [colours[label] for label in order]
    assert len(set(appearance.colours([ranked(**{f"c{n}": [n] for n in range(40)})]).values())) == 40


def test_a_finalist_has_the_tournaments_rating_in_the_chart_too():
    finalist = Finalist(source="jobs/a0/checkpoints/1", label="a", rating=30, interval=(0, 60), points=())
    held = Tournament(winner=1, finalists=(finalist,), episodes=1, lead_interval=(0, 1), cycles=())
    task = ranked(a=[1]).replace(tournament=held)
    assert [charts.rating(checkpoint(job, rating=5), task) for job in ("a0", "a1")] == [30, 5]
