"""Variable ways and shots, against a plain transcription of Meta-Dataset's sampler."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.neighbors import NearestCentroid

from kshot.config.schema import TestSection as Section
from kshot_trainables.core.episodes import Rows
from kshot_trainables.evaluation import episodic
from kshot_trainables.model.catalogue import CATALOGUE
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Model
from kshot_trainables.parts import Dimensions
from kshot_trainables.tasks.variable_shape import VariableShape, queries_and_shots
from tests.trainables import cases

[TEST] = Section(tasks="variable_shape", episodes=12).tests()
SPLITS = {
    "even": np.full(20, 600),
    "uneven": np.random.default_rng(0).integers(8, 300, 70),
    "tiny": np.array([2, 3, 4, 5, 9, 20, 20]),
}


def as_published(sizes, beta, exponents):
    query = min(10, (sizes // 2).min())
    support = min(500, np.floor(beta * np.minimum(100, sizes - query) + 1).sum())
    shares = sizes * np.exp(exponents)
    shares /= shares.sum()
    return query, np.minimum(np.floor(shares * (support - len(sizes))) + 1, sizes - query).astype(int)


def published_episode(counts, rng):
    way = rng.integers(5, min(50, len(counts)) + 1)
    sizes = rng.choice(counts, way, replace=False)
    return as_published(sizes, rng.uniform(), rng.uniform(np.log(0.5), np.log(2), way))


def drawn(counts, number):
    return VariableShape().draw(TEST, torch.from_numpy(counts), 3, number, number + 1)


def test_the_same_chances_give_the_published_numbers():
    rng = np.random.default_rng(0)
    for _ in range(300):
        sizes = rng.integers(2, rng.choice([10, 60, 1000]), rng.integers(5, 51))
        chances = rng.uniform(size=1 + len(sizes))
        query, shots = as_published(sizes, chances[0], np.log(0.5) + chances[1:] * np.log(4))
        assert queries_and_shots(sizes.tolist(), chances.tolist()) == (query, shots.tolist())


@pytest.mark.parametrize("counts", SPLITS.values(), ids=SPLITS)
def test_episodes_are_sound_and_follow_the_published_distributions(counts):
    class_of_row = torch.repeat_interleave(torch.from_numpy(counts))
    ours = []
    for number in range(400):
        episode = drawn(counts, number)
        rows = torch.cat([episode.support[episode.mask], episode.query[0]])
        assert len(rows.unique()) == len(rows)
        assert (class_of_row[episode.support] == episode.classes[..., None]).all()
        assert class_of_row[episode.query].equal(episode.classes.gather(1, episode.labels))
        assert episode.mask[0, :, -1].any()  # no more padding than its largest class needs
        [query] = episode.labels[0].bincount().unique().tolist()
        ours.append((query, episode.mask[0].sum(1).numpy()))
    rng = np.random.default_rng(1)
    theirs = [published_episode(counts, rng) for _ in range(3000)]
    assert {len(shots) for _, shots in ours} == set(range(5, min(50, len(counts)) + 1))
    for statistic in (len, np.sum, np.max, np.min, lambda shots: shots.max() / shots.min()):
        samples = [[statistic(shots) for _, shots in episodes] for episodes in (ours, theirs)]
        assert stats.ks_2samp(*samples, method="asymp").pvalue > 0.002
    assert stats.ks_2samp([query for query, _ in ours], [query for query, _ in theirs], method="asymp").pvalue > 0.002


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
def test_a_test_scores_each_episode_as_scikit_learn_does():
    counts = np.arange(8, 30, 2)
    class_of_row = torch.repeat_interleave(torch.from_numpy(counts))
    rng = torch.Generator().manual_seed(0)
    values = torch.randn(len(counts), 6, generator=rng)[class_of_row] + torch.randn(counts.sum(), 6, generator=rng)
    model = Model(Method(backbone="identity"), Dimensions(6, 1, 5), 0, cases.CPU)
    accuracies = episodic.evaluate(model, Rows(values, torch.from_numpy(counts)), TEST, 3, None)["accuracy"]
    expected = []
    for number in range(TEST.episodes):
        episode = drawn(counts, number)
        support, query = episode.support[episode.mask], episode.query[0]
        nearest = NearestCentroid().fit(values[support], class_of_row[support])
        expected.append(nearest.score(values[query], class_of_row[query]))
    assert accuracies.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("head", CATALOGUE["head"])
def test_every_head_serves_it_and_ignores_the_padding(head):
    method = Method.model_validate(cases.method_with("head", head))
    model = cases.awaken(Model(method, Dimensions(1, 16, 5), 0, cases.CPU)).eval()
    counts = np.array([3, 3, 4, 4, 9])
    episode = next(each for each in (drawn(counts, number) for number in range(20)) if not each.mask.all())
    with torch.no_grad():
        images = torch.rand(counts.sum(), 1, 16, 16, generator=torch.Generator().manual_seed(0))
        features = Rows(model.embed(images), torch.from_numpy(counts))
        logits = model(episode.gather(features)).logits
        episode.support.masked_fill_(~episode.mask, int(episode.query[0, 0]))
        torch.testing.assert_close(model(episode.gather(features)).logits, logits, rtol=1e-3, atol=1e-4)
    assert logits.shape == (1, 5, 5)


def test_estimates_know_that_its_episodes_are_large():
    counts = SPLITS["even"]
    shapes = [drawn(counts, number).mask.shape[1:] for number in range(100)]
    usual = VariableShape().usual_shape(TEST, 20, 12_000)
    largest = VariableShape().largest_shape(TEST, 20, 12_000)
    assert usual.way * usual.shot == pytest.approx(np.mean([way * shot for way, shot in shapes]), rel=0.4)
    assert largest.way * largest.shot >= max(way * shot for way, shot in shapes)
