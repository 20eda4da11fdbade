import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from kshot_reports.statistics import interval


def test_five_seeds_use_2_776_not_1_96():
    assert interval([1, 2, 3, 4, 5]) == pytest.approx((3, 2.776 * math.sqrt(2.5 / 5)), abs=1e-3)


@given(st.integers(2, 30), st.integers(0, 999))
def test_it_is_scipys_interval(count, seed):
    values = np.random.default_rng(seed).random(count)
    mean, half = interval(values.tolist())
    assert (mean - half, mean + half) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))


def test_it_covers_the_truth_95_times_in_100():
    intervals = [interval(seeds) for seeds in np.random.default_rng(0).normal(0.6, 0.01, (4000, 5)).tolist()]
    assert np.mean([abs(mean - 0.6) < half for mean, half in intervals]) == pytest.approx(0.95, abs=0.01)


def test_one_seed_has_no_interval():
    mean, half = interval([0.5])
    assert mean == 0.5
    assert math.isnan(half)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_the_survivors_are_not_averaged(bad):
    assert all(map(math.isnan, interval([0.5, 0.6, bad])))
