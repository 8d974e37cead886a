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


def test_the_mean_does_not_depend_on_order():
    assert stats.mean([0.1, 0.2, 0.3]) == stats.mean([0.3, 0.2, 0.1])


def test_one_value_has_no_interval_and_equal_values_have_a_point():
    assert stats.t_interval([3.0]) is None
    assert stats.t_interval([500.0] * 3) == (500.0, 500.0)


def test_holm_steps_down_and_never_reorders():
    assert stats.holm([0.04, 0.01, 0.03, 0.6, 0.9]) == pytest.approx([0.12, 0.05, 0.12, 1.0, 1.0])
