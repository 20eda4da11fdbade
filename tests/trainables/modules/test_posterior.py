import numpy as np
import pytest
import torch
from scipy import stats

from kshot_trainables.core.episodes import Inputs, Rows, Sampler
from kshot_trainables.core.tasks import Shape
from kshot_trainables.core.tasks import Test as EpisodeTest
from kshot_trainables.evaluation import episodic
from kshot_trainables.model.method import Method
from kshot_trainables.modules.plda import Plda, PldaSettings
from kshot_trainables.training import fitting
from tests.trainables.cases import clusters
from tests.trainables.test_parts import build

EXACT = {"within_shrinkage": 0, "between_shrinkage": 0, "normalise": False}


def from_the_model(classes, each, features, seed, spread=1.0):
    """Features that PLDA describes exactly, with their true covariances."""
    shape, chance = np.random.default_rng(0), np.random.default_rng(seed)
    between, within = (shape.normal(size=(features, features)) / features**0.5 for _ in range(2))
    within = within / 2 + np.eye(features)
    values = (
        chance.normal(size=(classes, 1, features)) @ between * spread
        + chance.normal(size=(classes, each, features)) @ within
    )
    rows = Rows(torch.from_numpy(3 + values).float().flatten(0, 1), torch.full((classes,), each))
    return rows, spread**2 * between.T @ between, within.T @ within


def log_density(examples, mean, between, within):
    """Of examples of one class, as one Gaussian over them all."""
    count = len(examples)
    covariance = np.kron(np.ones((count, count)), between) + np.kron(np.eye(count), within)
    return stats.multivariate_normal(np.tile(mean, count), covariance).logpdf(examples.ravel())


def test_the_score_is_the_ratio_of_the_joint_gaussians():
    rows, _, _ = from_the_model(30, 10, 4, seed=1)
    plda = Plda(PldaSettings(type="posterior", **EXACT), 4, 300)
    plda.fit(rows)
    values = rows.values.double().numpy().reshape(30, 10, 4)
    means = values.mean(1)
    model = means.mean(0), np.cov(means.T, bias=True), np.cov((values - means[:, None]).reshape(-1, 4).T, bias=True)

    support, query = rows.values.view(1, 30, 10, 4)[:, :2, :3], rows.values[None, [5, 15, 25]]
    mask = torch.tensor([[[True, True, True], [True, False, False]]])
    ours = plda.log_ratios(Inputs(support, mask, query).map(plda.project))[0]
    for number, label in np.ndindex(3, 2):
        examples, x = support[0, label][mask[0, label]].numpy(), query[0, number, None].numpy()
        expected = (
            log_density(np.vstack([examples, x]), *model) - log_density(examples, *model) - log_density(x, *model)
        )
        assert ours[number, label].item() == pytest.approx(expected, abs=1e-3)


def test_it_recovers_the_true_variances():
    rows, between, within = from_the_model(3000, 60, 5, seed=1)
    plda = Plda(PldaSettings(type="posterior", **EXACT), 5, 180_000)
    plda.fit(rows)
    assert plda.between.tolist() == pytest.approx(
        np.sort(np.linalg.eigvals(np.linalg.solve(within, between)).real), rel=0.1, abs=0.03
    )


def test_constant_and_repeated_features_do_no_harm():
    rows, _, _ = from_the_model(4, 3, 8, seed=1)
    model = build(head={"type": "posterior", **EXACT})
    rows = Rows(torch.cat([rows.values.repeat(1, 7), torch.ones(12, 8)], 1), rows.counts)
    fitting.fit(model, rows, rows, None, 0)
    assert episodic.predict(model, rows, EpisodeTest.of("closed_set", 3, 1, 2, 0, 5), 0).predicted.shape == (5, 6)


def test_fewer_images_than_features_do_no_harm():
    plda = Plda(PldaSettings(type="posterior", within_shrinkage=0), 512, 160)
    plda.fit(clusters(20, 8, 512))
    assert plda.projection.isfinite().all()


@pytest.mark.parametrize(("classes", "each"), [(2, 10), (5, 20)])
def test_with_few_training_images_it_is_about_as_accurate_as_the_nearest_mean(classes, each):
    """New classes differ in directions that no training image has."""
    training, unseen = (
        from_the_model(*size, 512, seed, 0.45)[0] for seed, size in enumerate([(classes, each), (20, 9)])
    )
    plda = Plda(PldaSettings(type="posterior"), 512, classes * each)
    plda.fit(training)
    episodes = Sampler(unseen.counts, Shape(way=5, shot=2, query=5), 0).draw(0, 100)
    inputs = episodes.gather(unseen)
    ours, nearest = (
        (scores.argmax(2) == episodes.labels).float().mean()
        for scores in (plda.log_ratios(inputs.each(plda.project)), -torch.cdist(inputs.query, inputs.support.mean(2)))
    )
    assert ours > nearest - 0.03 > 0.6


def test_one_calibration_serves_shots_and_ways_that_it_never_saw():
    """New classes lie closer together than the training classes, as they do under a trained backbone."""
    training, held_out, unseen = (
        from_the_model(100, 30, 64, seed, spread)[0] for seed, spread in enumerate([0.9, 0.5, 0.5])
    )
    model = build(head="posterior", rejector="posterior")
    fitting.fit(model, training, held_out, None, 0)
    for task, way, shot in [
        ("one_class", 1, 1),
        ("one_class", 1, 7),
        ("open_set", 3, 3),
        ("open_set", 12, 1),
        ("open_set", 5, 14),
    ]:
        scores = episodic.predict(model, unseen, EpisodeTest.of(task, way, shot, 5, way, 600), 0)
        known = scores.labels >= 0
        own, best = (((scores.known > cut) == known).float().mean() for cut in (0, episodic.best_threshold(scores)))
        assert own > best - 0.02
        assert scores.known.sigmoid().mean().item() == pytest.approx(0.5, abs=0.05)


def test_the_rejector_takes_its_model_from_a_posterior_head():
    assert Method(head={"type": "posterior", "dimensions": 9}, rejector="posterior").rejector.dimensions == 9
    with pytest.raises(ValueError, match="uses the head's model"):
        Method(head="posterior", rejector={"type": "posterior", "dimensions": 9})


def test_the_rejector_scores_the_same_beside_any_head():
    rows, test = from_the_model(20, 10, 64, seed=1)[0], EpisodeTest.of("open_set", 3, 2, 2, 2, 5)
    scores = []
    for head in ("posterior", "protonet"):
        model = build(head=head, rejector="posterior")
        fitting.fit(model, rows, rows, None, 0)
        scores.append(episodic.predict(model, rows, test, 0).known)
    torch.testing.assert_close(*scores)


def test_renormalising_keeps_each_direction_and_gives_the_root_mean_square_length():
    rows, _, _ = from_the_model(200, 10, 6, seed=1)
    plain, renormalised = (
        Plda(PldaSettings(type="posterior", renormalise=on, **EXACT), 6, 2000) for on in (False, True)
    )
    for plda in (plain, renormalised):
        plda.fit(rows)
    projected = plain.project(rows.values)
    lengths = projected.norm(dim=1, keepdim=True)
    expected = projected / lengths * lengths.square().mean().sqrt()
    torch.testing.assert_close(renormalised.project(rows.values), expected, atol=1e-4, rtol=1e-4)


def test_a_temperature_takes_a_power_mean_of_the_ratios():
    rejector = build(rejector={"type": "posterior", "temperature": 4}).parts["rejector"]
    ratios = [0.5, 2.0, 40.0]
    odds = rejector._terms(torch.tensor([[ratios]]).log(), torch.ones(1, 3, 1, dtype=torch.bool))[0, 0, 0]
    assert odds.exp().item() == pytest.approx(stats.pmean(ratios, 1 / 4), rel=1e-5)
