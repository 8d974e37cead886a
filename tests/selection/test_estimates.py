"""Intervals and tests between configs: against scipy, and in seeded simulations in which the truth is known."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from pipeline.selection.statistics import estimates
from pipeline.selection.statistics.estimates import Sample, difference
from pipeline.selection.statistics.significance import compare_with_leader, seeds_to_settle
from pipeline.selection.wording.tables import leaderboard
from tests.support.scores import episode_scores, result_of, result_of_table, run_of

SAMPLES = st.lists(st.integers(-5000, 5000).map(lambda n: n / 10), min_size=2, max_size=12, unique=True)
TRIALS = [200, pytest.param(4000, marks=pytest.mark.long)]


def slack(trials):
    """A short simulation is allowed two of its own standard errors. The long one is allowed nothing."""
    return 0 if trials > 1000 else 2 * (0.05 * 0.95 / trials) ** 0.5


def sample(table):
    return Sample.of(table.mean(axis=1).tolist(), table.tolist(), range(table.shape[1]))


def leader_tests(*scores):
    return compare_with_leader([Sample.of(each) for each in scores])


@given(SAMPLES, SAMPLES)
def test_without_episodes_it_is_welchs_test(a, b):
    expected, gap = scipy.stats.ttest_ind(a, b, equal_var=False), difference(Sample.of(a), Sample.of(b))
    assert gap.p_value == pytest.approx(expected.pvalue)
    assert gap.interval() == pytest.approx(tuple(expected.confidence_interval()), abs=1e-6)


@given(SAMPLES)
def test_with_seeds_that_play_alike_it_is_the_paired_test_of_the_episodes(gaps):
    base = np.arange(len(gaps)) * 7.0
    gap = difference(sample(np.tile(base + gaps, (5, 1))), sample(np.tile(base, (5, 1))))
    assert gap.p_value == pytest.approx(scipy.stats.ttest_rel(base + gaps, base).pvalue)


@given(st.integers(0, 1000))
def test_the_interval_at_the_p_value_just_reaches_zero(seed):
    a, b = episode_scores(np.random.default_rng(seed), 2, 3, within=0.5, episodes=20)
    gap = difference(sample(a + 0.5), sample(b))
    assert min(map(abs, gap.interval(gap.p_value))) == pytest.approx(0, abs=1e-6)


@given(SAMPLES)
def test_the_interquartile_mean_matches_scipy(values):
    assert estimates.iqm(np.array(values)) == pytest.approx(scipy.stats.trim_mean(values, 0.25), abs=1e-9)


def test_only_a_clear_gap_breaks_a_tie_with_the_leader():
    leader, close, far, alone = [500, 490, 495], [499, 480, 492], [20, 25, 22], [10]
    comparisons = leader_tests(leader, close, far, alone)
    assert [comparison.tied for comparison in comparisons] == [True, True, False, None]
    assert comparisons[2].p_value > difference(Sample.of(leader), Sample.of(far)).p_value


def test_a_leader_with_one_seed_is_compared_with_nothing():
    assert leader_tests([500], [1, 2, 3]) == [(None, None)] * 2


@pytest.mark.parametrize(("seeds", "other", "tied"), [(3, 499.9, True), (4, 499.9, False), (9, 500.0, True)])
def test_constant_samples_are_told_apart_only_with_four_seeds(seeds, other, tied):
    assert leader_tests([500.0] * seeds, [other] * seeds)[1] == (None, tied)


def test_episodes_that_repeat_each_other_count_once():
    table = episode_scores(np.random.default_rng(0), 1, 4, within=1, episodes=3)[0]
    repeated = Sample.of(table.mean(axis=1).tolist(), np.tile(table, 30).tolist(), [0, 1, 2] * 30)
    assert estimates.mean(repeated).interval() == pytest.approx(estimates.mean(sample(table)).interval())


@pytest.mark.parametrize("trials", TRIALS)
@pytest.mark.parametrize("seeds", [5, 10])
@pytest.mark.parametrize(("within", "by_all"), [(0, 0), (0.3, 0), (1, 0), (0, 0.8)])
def test_equal_configs_seldom_have_a_winner_and_the_intervals_cover(within, by_all, seeds, trials):
    rng = np.random.default_rng(seeds)
    for seed_sd in (0, 0.1, 1) if trials > 1000 else (0.03,):
        rows = []
        for _ in range(trials):
            leader, other = result_of_table(episode_scores(rng, 2, seeds, within, by_all, seed_sd=seed_sd)).configs
            covers = [low <= 0 <= high for low, high in (leader.interval, other.interval, other.gap_interval)]
            rows.append((not other.tied_with_leader, np.mean(covers[:2]), covers[2]))
        false_winners, means, gaps = np.mean(rows, axis=0)
        print(f"seeds' deviation {seed_sd}: false winners {false_winners:.1%}, coverage {means:.1%} and {gaps:.1%}")
        assert false_winners <= 0.06 + slack(trials) and min(means, gaps) >= 0.93 - slack(trials)


@pytest.mark.long
@pytest.mark.parametrize(("seeds", "deviations"), [(5, 2.0), (10, 1.3)])
@pytest.mark.parametrize("seed_sd", [0, 0.1, 1])
def test_little_power_is_lost_where_no_luck_is_shared(seed_sd, seeds, deviations):
    rng, gap, rows = np.random.default_rng(0), deviations * (seed_sd**2 + 0.01) ** 0.5, []
    for _ in range(4000):
        a, b = episode_scores(rng, 2, seeds, seed_sd=seed_sd)
        by_seeds_alone = scipy.stats.ttest_ind(a.mean(axis=1) + gap, b.mean(axis=1), equal_var=False).pvalue
        rows.append((by_seeds_alone < 0.05, difference(sample(a + gap), sample(b)).p_value < 0.05))
    welch, ours = np.mean(rows, axis=0)
    print(f"power {ours:.1%}, against {welch:.1%} for Welch's test of the seeds alone")
    assert welch - ours < 0.05


def test_a_gap_interval_never_disagrees_with_the_test():
    rng = np.random.default_rng(0)
    for _ in range(100):
        table = episode_scores(rng, 5, 3, episodes=10) + np.arange(5)[:, None, None] * 0.5
        for config in result_of_table(table).configs[1:]:
            low, high = config.gap_interval
            assert low <= 0 if config.tied_with_leader else low >= 0 and high > 0


@pytest.mark.parametrize("trials", [100, pytest.param(2000, marks=pytest.mark.long)])
@pytest.mark.parametrize(("tasks", "seeds", "within"), [(2, 2, 0), (3, 3, 0), (3, 10, 0), (3, 5, 1)])
def test_the_interval_of_the_iqm_covers(tasks, seeds, within, trials):
    rng, centres = np.random.default_rng(0), np.linspace(-0.2, 0.2, tasks)[:, None, None]  # so the true IQM is 0
    draws = (episode_scores(rng, tasks, seeds, within, episodes=20) + centres for _ in range(trials))
    intervals = [estimates.stratified_iqm(list(map(sample, table)))[1] for table in draws]
    print(f"coverage {(coverage := np.mean([low <= 0 <= high for low, high in intervals])):.1%}")
    assert coverage >= 0.93 - slack(trials)


def test_the_iqm_does_not_depend_on_the_order_of_the_seeds():
    def iqm(*tasks):
        return estimates.stratified_iqm([Sample.of(each) for each in tasks])

    estimate, (low, high) = iqm([0.1, 0.5, 0.9], [0.2, 0.4, 1.0])
    assert low < estimate == pytest.approx(0.5) and estimate < high
    assert iqm([0.9, 0.1, 0.5], [1.0, 0.4, 0.2])[1] == pytest.approx((low, high))
    assert iqm([0.1], [0.2, 0.3])[1] is None


def test_a_gap_of_one_deviation_takes_the_textbook_seventeen_seeds():
    assert seeds_to_settle(Sample.of([0, 1, 2]), Sample.of([1, 2, 3])) == 17
    assert seeds_to_settle(Sample.of([0, 1, 2]), Sample.of([1, 1, 1])) is None


def test_the_advised_seeds_allow_for_the_number_of_configs():
    rng, a, b = np.random.default_rng(0), Sample.of([0, 1, 2]), Sample.of([2.2, 3.2, 4.2])
    assert (seeds_to_settle(a, b), seeds_to_settle(a, b, tests=28)) == (5, 9)
    p_values = scipy.stats.ttest_ind(*rng.normal([[[0]], [[2.2]]], 1, (2, 4000, 9)), axis=1, equal_var=False).pvalue
    assert np.mean(p_values < 0.05 / 28) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("seeds", [3, 5])
def test_more_episodes_are_advised_where_more_seeds_would_not_help(seeds):
    notes = " ".join(result_of_table(episode_scores(np.random.default_rng(0), 2, seeds, within=1, seed_sd=0)).notes)
    assert "more seeds alone would not tell them apart. Raise eval.test_episodes." in notes


def test_a_failed_seed_keeps_its_place_in_the_leaderboard():
    header, (row,) = leaderboard(result_of([run_of("a", *pair) for pair in enumerate([None, 1.0, None, 2.0])]))
    assert row[header.index("each seed")] == "failed, 1, failed, 2"
