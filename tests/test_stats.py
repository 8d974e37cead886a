import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from pipeline import stats

SAMPLES = st.lists(st.integers(-5000, 5000).map(lambda n: n / 10), min_size=2, max_size=12, unique=True)


@given(SAMPLES)
def test_the_interval_matches_scipy(sample):
    expected = scipy.stats.t.interval(0.95, len(sample) - 1, np.mean(sample), scipy.stats.sem(sample))
    assert stats.t_interval(sample) == pytest.approx(expected, abs=1e-9)


@given(SAMPLES, SAMPLES)
def test_welchs_test_matches_scipy(a, b):
    assert stats.welch_p(a, b) == pytest.approx(scipy.stats.ttest_ind(a, b, equal_var=False).pvalue)


@given(SAMPLES)
def test_the_interquartile_mean_matches_scipy(sample):
    assert stats.iqm(np.array(sample)) == pytest.approx(scipy.stats.trim_mean(sample, 0.25), abs=1e-9)


def test_the_mean_does_not_depend_on_order():
    assert stats.mean([0.1, 0.2, 0.3]) == stats.mean([0.3, 0.2, 0.1])


def test_one_value_has_no_interval_and_equal_values_have_a_point():
    assert stats.t_interval([3.0]) is None
    assert stats.t_interval([500.0] * 3) == (500.0, 500.0)


@pytest.mark.parametrize(("a", "b"), [([1.0], [1.0, 2.0]), ([500.0] * 3, [499.9] * 3), ([0.1 + 0.2, 0.3], [1.0, 1.0])])
def test_welchs_test_says_nothing_without_variance(a, b):
    assert stats.welch_p(a, b) is None


def test_holm_steps_down_and_never_reorders():
    assert stats.holm([0.04, 0.01, 0.03, 0.6, 0.9]) == pytest.approx([0.12, 0.05, 0.12, 1.0, 1.0])


def test_only_a_clear_gap_breaks_a_tie_with_the_leader():
    leader, close, far, alone = [500, 490, 495], [499, 480, 492], [20, 25, 22], [10]
    comparisons = stats.compare_with_leader([leader, close, far, alone])
    assert [comparison.tied for comparison in comparisons] == [True, True, False, None]
    assert comparisons[2].p_value > stats.welch_p(leader, far)


def test_a_leader_with_one_seed_is_compared_with_nothing():
    assert stats.compare_with_leader([[500], [1, 2, 3]]) == [(None, None)] * 2


@pytest.mark.parametrize(("seeds", "other", "tied"), [(3, 499.9, True), (4, 499.9, False), (9, 500.0, True)])
def test_constant_samples_are_told_apart_only_with_four_seeds(seeds, other, tied):
    assert stats.compare_with_leader([[500.0] * seeds, [other] * seeds])[1] == (None, tied)


def test_a_gap_of_one_deviation_takes_the_textbook_seventeen_seeds():
    assert stats.seeds_to_settle([0, 1, 2], [1, 2, 3]) == 17
    assert stats.seeds_to_settle([0, 1, 2], [1, 1, 1]) is None


def test_the_stratified_interval_holds_its_estimate_whatever_the_order_of_seeds():
    estimate, (low, high) = result = stats.stratified_iqm([[0.1, 0.5, 0.9], [0.2, 0.4, 1.0]])
    assert low < estimate == pytest.approx(0.5) and estimate < high
    assert stats.stratified_iqm([[0.9, 0.1, 0.5], [1.0, 0.4, 0.2]]) == result
    assert stats.stratified_iqm([[0.1], [0.2, 0.3]])[1] is None
