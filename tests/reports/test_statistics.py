import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from kshot_reports import statistics
from kshot_reports.statistics import interval, paired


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


def by_seed(values):
    return dict(enumerate(np.asarray(values).tolist()))


@given(st.integers(2, 30), st.integers(0, 999))
def test_a_paired_difference_is_scipys(count, seed):
    own, base = np.random.default_rng(seed).random((2, count))
    found, expected = paired(by_seed(own), dict(reversed(by_seed(base).items()))), stats.ttest_rel(own, base)
    assert (found.mean - found.ci95, found.mean + found.ci95) == pytest.approx(tuple(expected.confidence_interval()))
    assert (found.p, found.sd, found.seeds) == pytest.approx((expected.pvalue, np.std(own - base, ddof=1), count))


def test_pairs_are_of_the_seeds_that_both_were_given_and_a_failed_one_leaves_no_test():
    assert paired({0: 0.5, 1: 0.7, 2: 0.9}, {1: 0.6, 2: 0.6, 3: 0.1})[::4] == pytest.approx((0.2, 2))
    assert all(map(math.isnan, paired({0: 0.5, 1: 0.7, 2: math.nan}, {0: 0.1, 1: 0.2, 2: 0.3})[:4]))
    assert all(map(math.isnan, paired({0: 0.5}, {1: 0.4})[:4]))
    assert math.isnan(paired({0: 0.5}, {0: 0.4}).p)


def test_the_last_bit_of_a_sum_is_no_difference():
    assert paired({0: 0.1 + 0.2, 1: 0.1 + 0.2}, {0: 0.3, 1: 0.3}).p == 1


def test_paired_intervals_cover_95_in_100_though_seeds_share_their_episodes():
    chance = np.random.default_rng(1)
    hardness = chance.normal(0, 0.5, (2000, 1, 5, 30))  # of each episode, for both methods
    skill = np.array([[0.6], [0.5]]) + chance.normal(0, 0.1, (2000, 2, 5))
    means = chance.binomial(75, stats.norm.cdf(skill[..., None] + hardness)).mean(3) / 75
    truth = stats.norm.cdf(np.array([0.6, 0.5]) / math.sqrt(1 + 0.5**2 + 0.1**2))
    found = [paired(*map(by_seed, study)) for study in means]
    assert np.mean([abs(d.mean - (truth[0] - truth[1])) < d.ci95 for d in found]) == pytest.approx(0.95, abs=0.015)
    plain = map(interval, means[:, 0].tolist())
    assert np.mean([abs(mean - truth[0]) < half for mean, half in plain]) == pytest.approx(0.95, abs=0.015)


def test_holm_by_hand():
    corrected = statistics.holm([0.01, 0.04, math.nan, 0.03, 0.005, 0.9])
    assert corrected == pytest.approx([0.04, 0.09, math.nan, 0.09, 0.025, 0.9], nan_ok=True)
    assert statistics.holm([0.7, 0.6]) == [1, 1]


def test_holm_keeps_false_findings_among_twelve_tests_to_5_studies_in_100():
    ps = stats.ttest_1samp(np.random.default_rng(2).normal(size=(4000, 12, 5)), 0, axis=2).pvalue
    assert np.mean([min(statistics.holm(each)) < 0.05 for each in ps.tolist()]) == pytest.approx(0.05, abs=0.01)


@pytest.mark.parametrize(("effect", "seeds"), [(0.2, 199), (0.5, 34), (0.8, 15), (1, 10), (2, 5), (19, 2), (1e9, 2)])
def test_seeds_needed_are_those_of_the_power_tables(effect, seeds):
    assert statistics.seeds_needed(0.01 / effect, 0.01) == seeds


def test_that_many_seeds_find_the_difference_80_times_in_100_and_one_fewer_do_not():
    seeds = statistics.seeds_needed(0.006, 0.01)
    studies = np.random.default_rng(3).normal(0.01, 0.006, (20_000, seeds))
    fewer, enough = (np.mean(stats.ttest_1samp(studies[:, :n], 0, axis=1).pvalue < 0.05) for n in (seeds - 1, seeds))
    assert fewer < 0.8 <= enough
    assert statistics.seeds_needed(math.nan, 0.01) is None


def test_the_limits_of_the_sampling_share_cover_95_in_100():
    chance = np.random.default_rng(4)
    episodes = chance.normal(0, 0.1, (2000, 5, 200)) + chance.normal(0, math.sqrt(1.5e-4), (2000, 5, 1))  # a quarter
    found = [statistics.sampling_share(s.mean(1).tolist(), s.var(1, ddof=1).mean() / 200) for s in episodes]
    assert np.mean([low < 0.25 < high for _, low, high in found]) == pytest.approx(0.95, abs=0.015)
    assert statistics.sampling_share([0.4, 0.5, 0.6], 0.002)[0] == pytest.approx(0.2)
    assert statistics.sampling_share([0.5, 0.5], 0.002) == (1, 1, 1)


@given(st.integers(0, 999))
def test_the_share_explained_is_kruskal_and_walliss(seed):
    groups = np.arange(30) % 3
    scores = np.random.default_rng(seed).integers(0, 8, 30) + groups
    h = stats.kruskal(*(scores[groups == group] for group in range(3))).statistic
    assert statistics.explained(scores.tolist(), groups.tolist()) == pytest.approx(max(0, (h - 2) / 27))
