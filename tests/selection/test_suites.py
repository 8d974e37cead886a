"""Fixed scales, a baseline, the effects of keys, and the aggregates that papers report."""

from itertools import product

import numpy as np
import pytest
from scipy import stats as scipy_stats

from pipeline.errors import InputError
from pipeline.selection.merge import merge
from pipeline.selection.statistics import estimates
from pipeline.selection.statistics.estimates import Sample
from pipeline.selection.statistics.sequential import next_counts
from pipeline.selection.wording import tables
from pipeline.selection.wording.suite import overall
from tests.support.config import job
from tests.support.scores import episode_scores
from tests.support.suites import suite_of_tasks, task_of

SPREAD = np.array([-2, -1, 0, 1, 2.0])


def test_the_aggregates_are_those_of_agarwal_et_al():
    ours, theirs = np.random.default_rng(0).normal([[[0.6]], [[0.4]]], 0.3, (2, 4, 7)).round(1)  # with ties
    a, b = (list(map(Sample.of, each.tolist())) for each in (ours, theirs))
    assert estimates.stratified_iqm(a)[0] == pytest.approx(scipy_stats.trim_mean(ours, 0.25, axis=None))
    expected = np.mean([scipy_stats.mannwhitneyu(x, y).statistic / 49 for x, y in zip(ours, theirs, strict=True)])
    assert estimates.probability_of_improvement(a, b)[0] == pytest.approx(expected)
    assert estimates.performance_profile(a, np.array([0.2, 0.6])) == pytest.approx(
        [(ours > 0.2).mean(), (ours > 0.6).mean()]
    )


@pytest.mark.parametrize(("tasks", "seeds", "gap"), [(1, 5, 0), (2, 3, 1), (3, 10, 0.5), (3, 3, 3)])
def test_the_interval_of_the_probability_of_improvement_covers(tasks, seeds, gap):
    rng, truth = np.random.default_rng(0), scipy_stats.norm.cdf(gap / 2**0.5)
    draws = rng.normal([[[gap]], [[0]]], 1, (500, 2, tasks, seeds)).tolist()
    intervals = [
        estimates.probability_of_improvement(*(list(map(Sample.of, own)) for own in each))[1] for each in draws
    ]
    assert np.mean([low <= truth <= high for low, high in intervals]) >= 0.93


def test_a_reference_keeps_a_task_that_no_run_solved_and_makes_sweeps_comparable():
    reference = {"a": (0, 10), "b": (100, 0)}

    def iqm(others):
        a = task_of("a", {"x": [4, 6]} | others, reference=reference)
        b = task_of("b", {"x": [60, 40]} | others, reference=reference, direction="min")
        return next(each.iqm for each in suite_of_tasks(a, b).across_tasks if each.label == "x")

    assert iqm({}) == iqm({"y": [9, 10]}) == pytest.approx(0.5)
    without = suite_of_tasks(task_of("a", {"x": [4, 6]}), task_of("b", {"x": [60, 40]}, direction="min"))
    assert not without.across_tasks and "b is left out" in overall(without)


def test_sweeps_with_other_references_are_not_merged():
    first, second = (suite_of_tasks(task_of("a", {"x": [4, 6]}, reference={"a": (0, top)})) for top in (10, 20))
    with pytest.raises(InputError, match="eval.reference"):
        merge({"first": first, "second": second})


@pytest.mark.parametrize("env_id", ["ALE/Pong-v5", "dir/my.py:Env", "CartPole-v1"])
def test_a_reference_takes_any_env_id_and_is_no_part_of_the_task(env_id):
    spec = job(f"env.id={env_id}", f"eval.reference.{env_id}=[-21,2.1e1]")
    assert spec.eval.reference_for(env_id) == (-21, 21) and spec.task.key == job(f"env.id={env_id}").task.key


def test_each_method_is_tested_against_the_baseline_alone():
    scores = {"base": SPREAD, "near": SPREAD + 1, "up": SPREAD + 3.3, "down": SPREAD - 9}
    task = task_of("a", scores, against="Base")
    gaps = {config.label: config.against_baseline for config in task.configs}
    assert [gaps[label].outcome for label in ("up", "near", "down")] == ["better", "tied", "worse"]
    assert gaps["up"].p_value == pytest.approx(2 * scipy_stats.ttest_ind(scores["up"], SPREAD).pvalue, rel=1e-3)
    assert "Clearly better than it: up (+3.3). Clearly worse than it: down (-9)." in task.verdict
    assert "vs #1" not in tables.leaderboard(task)[0] and next_counts(task.configs, 10) == {"base": 6, "near": 6}
    both = suite_of_tasks(task, task_of("b", scores, against="base"))
    assert "the baseline base has" in overall(both) and "Clearly worse than it: down" in overall(both)
    assert "names no scored config" in " ".join(task_of("a", scores, against="gone").notes)


def test_the_verdict_says_when_only_some_configs_had_a_preset():
    settings = {"ppo": {"preset": "tuned/ppo.yml"}, "own": {"algo.name": "my.py:Own", "preset": "none"}}
    task = task_of("a", {"ppo": SPREAD + 9, "own": SPREAD}, settings)
    assert "uneven: ppo had a tuned preset, and my.py:Own had none" in task.verdict
    assert "uneven" in overall(suite_of_tasks(task, task.replace(name="b", model="b")))


def grid_of(name, scores, keys=("a", "b", "c"), **options):
    """`scores` has a row for each point of a grid of flags."""
    points = list(product([False, True], repeat=len(keys)))
    settings = {str(point): {f"algo.{key}": own for key, own in zip(keys, point, strict=True)} for point in points}
    return task_of(name, dict(zip(settings, scores, strict=True)), settings, **options)


def test_an_ablation_has_an_answer_where_no_pair_does():
    scores = [(SPREAD[::2] + 3 * a - 0.1 * b).tolist() for a, b, _ in product([0, 1], repeat=3)]
    task = grid_of("t", scores)
    assert all(config.tied_with_leader for config in task.configs)
    found = [(e.key, e.value, e.base, e.settings, round(e.gap.difference, 6), e.gap.outcome) for e in task.effects]
    assert found == [
        ("algo.a", "true", "false", 4, 3, "better"),
        ("algo.b", "true", "false", 4, -0.1, "tied"),
        ("algo.c", "true", "false", 4, 0, "tied"),
    ]
    reference = {"t": (0, 10), "u": (0, -30)}
    tasks = (
        grid_of("t", scores, reference=reference),
        grid_of("u", -np.array(scores), reference=reference, direction="min"),
    )
    assert suite_of_tasks(*tasks).effects[0].gap.difference == pytest.approx((0.3 + 0.1) / 2)
    assert {each.gap.outcome for each in grid_of("t", [own[:1] for own in scores]).effects} == {"untested"}


def test_an_effect_compares_like_with_like_when_a_config_is_missing_or_a_key_is_one_methods():
    settings = {"p1": {"algo.lr": 1}, "p2": {"algo.lr": 2}}
    settings |= {f"s{lr}{e}": {"algo.name": "spo", "algo.lr": lr, "algo.e": e} for lr, e in ((1, 1), (1, 2), (2, 1))}
    means = {"p1": 0, "p2": 100, "s11": 1, "s12": 3, "s21": 101}
    task = task_of("t", {label: SPREAD + mean for label, mean in means.items()}, settings)
    assert {each.key: round(each.gap.difference, 6) for each in task.effects} == {
        "algo": 1.5,
        "algo.e": 2,
        "algo.lr": 100,
    }


@pytest.mark.parametrize(
    ("seeds", "within", "shape", "tasks", "trials"),
    [
        (3, 0.3, "normal", 1, 150),
        *(
            pytest.param(seeds, within, shape, tasks, 2000, marks=pytest.mark.long)
            for seeds, within, shape, tasks in [
                *((2, 0, "normal", 1), (5, 0, "normal", 1), (5, 0.3, "normal", 1), (10, 1, "normal", 1)),
                *((3, 0, "skewed", 1), (5, 0, "two humps", 1), (3, 0, "normal", 3)),
            ]
        ),
    ],
)
def test_false_effects_are_rare(seeds, within, shape, tasks, trials):
    rng = np.random.default_rng(0)
    by_seed = {
        "normal": np.zeros,
        "skewed": lambda size: rng.lognormal(size=size),
        "two humps": lambda size: rng.integers(2, size=size),
    }

    def effects():
        drawn = (
            9 + episode_scores(rng, 8, seeds, within, episodes=20) + by_seed[shape]((8, seeds, 1)) for _ in range(tasks)
        )
        own = [grid_of(str(name), scores) for name, scores in enumerate(drawn)]
        return own[0].effects if tasks == 1 else suite_of_tasks(*own).effects

    share = np.mean([any(each.gap.outcome != "tied" for each in effects()) for _ in range(trials)])
    print(f"{seeds} seeds, {within} shared, {shape}, {tasks} tasks: {share:.1%} of ablations show a false effect")
    assert share <= 0.06
