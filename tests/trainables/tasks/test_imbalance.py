"""Imbalanced queries, against NumPy's Dirichlet distribution and the rounding rule of Veilleux et al."""

import numpy as np
import pytest
import torch
from scipy import stats

from kshot_trainables.core.tasks import Test as EpisodeTest
from kshot_trainables.tasks import ClosedSet, SplitSizes, imbalance

LARGE = torch.arange(100, 120)


def a_test(concentration, way=5, shot=5, query=15):
    return EpisodeTest(task="closed_set", way=way, shot=shot, query=query, episodes=1, imbalance=concentration)


def asked(episodes):
    return torch.nn.functional.one_hot(episodes.labels, episodes.classes.shape[1]).sum(1)


def rounded_as_published(amounts, total):
    amounts = amounts.copy()
    while (excess := np.round(amounts).sum() - total) != 0:
        nearest_to_half = np.abs(amounts % 1 - 0.5).argmin()
        amounts[nearest_to_half] = (np.floor if excess > 0 else np.ceil)(amounts[nearest_to_half])
    return np.round(amounts).astype(int)


def published_counts(concentration, episodes):
    amounts = 75 * np.random.default_rng(0).dirichlet([concentration] * 5, episodes)
    return amounts, np.array([rounded_as_published(each, 75) for each in amounts])


def test_rounding_is_the_published_rule():
    amounts, counts = published_counts(2, 2000)
    assert imbalance._rounded(torch.from_numpy(amounts), 75).tolist() == counts.tolist()


@pytest.mark.parametrize("concentration", [0.3, 2, 20])
def test_counts_follow_the_dirichlet_distribution(concentration):
    ours = asked(ClosedSet().draw(a_test(concentration), LARGE, 3, 0, 4000)).numpy()
    _, theirs = published_counts(concentration, 4000)
    _, wider = published_counts(0.8 * concentration, 4000)
    for statistic in (lambda x: x[:, 0], lambda x: x[:, 4], lambda x: x.max(1), lambda x: x.min(1)):
        assert stats.ks_2samp(statistic(ours), statistic(theirs), method="asymp").pvalue > 0.01
    assert stats.ks_2samp(ours.max(1), wider.max(1), method="asymp").pvalue < 0.001


@pytest.mark.parametrize("counts", [LARGE, torch.tensor([20, 21, 22, 25, 30, 41, 60]), torch.full((5,), 20)])
@pytest.mark.parametrize("concentration", [0.01, 2])
def test_an_episode_is_the_balanced_one_with_other_queries(counts, concentration):
    episodes = ClosedSet().draw(a_test(concentration), counts, 3, 0, 200)
    balanced = ClosedSet().draw(a_test(None), counts, 3, 0, 200)
    assert episodes.query.shape == (200, 75)
    assert episodes.support.equal(balanced.support)
    assert episodes.classes.equal(balanced.classes)
    assert torch.repeat_interleave(counts)[episodes.query].equal(episodes.classes.gather(1, episodes.labels))
    assert episodes.query_classes.equal(episodes.classes.gather(1, episodes.labels))
    for at in range(200):
        queries = set(episodes.query[at].tolist())
        assert len(queries | set(episodes.support[at].flatten().tolist())) == 100
        assert len(queries & set(balanced.query[at].tolist())) == asked(episodes[at : at + 1]).clamp(max=15).sum()


def test_an_episode_depends_on_its_number_and_the_seed_alone():
    whole = ClosedSet().draw(a_test(2), LARGE, 3, 0, 50)
    assert ClosedSet().draw(a_test(2), LARGE, 3, 17, 18).query.equal(whole.query[17:18])
    assert not asked(ClosedSet().draw(a_test(2), LARGE, 4, 0, 50)).equal(asked(whole))


def test_the_place_of_a_query_says_nothing_of_its_class():
    labels = ClosedSet().draw(a_test(2), LARGE, 3, 0, 2000).labels
    assert stats.chisquare(labels[:, 0].bincount()).pvalue > 0.01


def test_what_a_class_lacks_goes_to_the_others_in_proportion():
    weights = torch.tensor([[6.0, 2, 1.5, 0.5]], dtype=torch.float64)
    # The first class's excess of 40 makes the second too large as well.
    amounts = imbalance._divided(100, weights, torch.tensor([[20, 30, 99, 99]]))
    assert amounts.tolist() == [[20, 30, 37.5, 12.5]]


def test_classes_that_would_often_run_out_are_refused():
    def shortfall(counts):
        return ClosedSet().check(a_test(2), SplitSizes("the test split", list(map(str, counts)), counts))

    assert shortfall([41, 45, *[60] * 48]) is None  # as CUB's
    often = (published_counts(2, 4000)[1].max(1) > 40 - 5).mean()
    printed = int(shortfall([40] * 20).problem.partition("up to ")[2].partition("%")[0])
    assert printed == pytest.approx(100 * often, abs=2)
