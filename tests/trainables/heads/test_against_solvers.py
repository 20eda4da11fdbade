"""The methods that solve a known problem, against scikit-learn and scipy."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import LinearSVC

from kshot_trainables.core.episodes import Episodes, Inputs
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Model
from kshot_trainables.parts import Dimensions
from kshot_trainables.solvers import multiclass_svm, ridge, sinkhorn
from tests.trainables.cases import CPU
from tests.trainables.heads.comparing import WAY, assert_close, episodes, fitted, one_at_a_time, unit

SHOTS = pytest.mark.parametrize("shot", [1, 5])


def logits_and_episodes(features, shot, head):
    inputs = episodes(features, shot, 2).gather(features)
    return zip(fitted(features, head=head)(inputs).logits, one_at_a_time(inputs), strict=True)


@SHOTS
def test_r2d2_is_ridge_regression(features, shot):
    for logits, (support, labels, query) in logits_and_episodes(features, shot, "r2d2"):
        theirs = Ridge(50, fit_intercept=False).fit(support.double(), np.eye(WAY)[labels])
        assert_close(logits, 10 * theirs.predict(query.double()))


@pytest.mark.parametrize("rows", [3, 30])
def test_ridge_regression_is_the_same_with_fewer_or_more_examples_than_features(rows):
    points, targets = torch.randn(rows, 10, generator=torch.Generator().manual_seed(0)).split([8, 2], 1)
    theirs = Ridge(0.3, fit_intercept=False).fit(points, targets)
    assert_close(ridge.fit(points, targets, torch.tensor(0.3)), theirs.coef_.T)


@SHOTS
@pytest.mark.parametrize(("c", "normalise"), [(0.1, False), (0.003, False), (0.1, True), (10, True)])
def test_metaoptnet_is_crammer_and_singers_svm(features, shot, c, normalise):
    """A feature of its own for each example adds the identity to the kernel."""
    head = {"type": "metaoptnet", "c": c, "normalise": normalise, "scale": 1}
    for logits, (support, labels, query) in logits_and_episodes(features, shot, head):
        prepare = unit if normalise else torch.clone
        theirs = LinearSVC(C=c, multi_class="crammer_singer", fit_intercept=False, tol=1e-8, max_iter=10**6)
        theirs.fit(torch.cat([prepare(support), torch.eye(len(labels))], 1).double(), labels)
        assert_close(logits, prepare(query).double().numpy() @ theirs.coef_[:, : query.shape[1]].T)


def test_the_svms_gradient_is_that_of_finite_differences():
    points = torch.randn(2, 6, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64, requires_grad=True)
    targets = torch.eye(3).repeat(2, 2, 1)

    def coefficients(points):
        return multiclass_svm.fit(points @ points.mT + torch.eye(6), targets, torch.full((2, 6, 1), 0.2))

    at_the_bound = (coefficients(points) - 0.2 * targets).abs() < 1e-6
    assert 0.1 < at_the_bound.double().mean() < 0.9
    assert torch.autograd.gradcheck(coefficients, points, atol=1e-4)


@SHOTS
def test_linear_on_unit_vectors_is_the_classifier_of_rfs(features, shot):
    head = {"type": "linear", "normalise": True, "c": shot}
    for logits, (support, labels, query) in logits_and_episodes(features, shot, head):
        theirs = LogisticRegression(C=1, tol=1e-10, max_iter=1000).fit(unit(support).double(), labels)
        assert_close(logits.softmax(1), theirs.predict_proba(unit(query).double()))


@pytest.mark.parametrize(("shot", "neighbours"), [(1, 1), (2, 2), (5, 3)])
def test_knn_is_the_mean_distance_to_the_nearest_examples(features, shot, neighbours):
    inputs = episodes(features, shot, 2, unknown=5).gather(features)
    scores = fitted(features, rejector="knn")(inputs).verdict.known
    mean = features.values.mean(0)
    for found, (support, _, query) in zip(scores, one_at_a_time(inputs), strict=True):
        distances, _ = NearestNeighbors(n_neighbors=neighbours).fit(unit(support - mean)).kneighbors(unit(query - mean))
        assert_close(found, -distances.mean(1))


def test_sinkhorn_gives_each_class_its_share():
    logits = 5 * torch.randn(4, 30, 3, generator=torch.Generator().manual_seed(0)) + torch.tensor([9.0, 0, -9])
    offsets = sinkhorn.balancing_offsets(logits, torch.zeros(4, 1, 3))
    assert_close((logits + offsets).softmax(2).sum(1), torch.full((4, 3), 10))


def on_maps(head):
    """A model with maps of 2 × 2 × 64, and an episode of 3 classes, 2 shots and 4 queries as [..., 4, 64]."""
    method = Method.model_validate({"backbone": {"type": "conv64", "large_maps": False}, "head": head})
    model = Model(method, Dimensions(3, 32, 3), 0, CPU)
    rows = torch.rand(10, model.width, generator=torch.Generator().manual_seed(0)) ** 3
    maps = model.columns(rows, "maps").view(10, 4, 64).double().numpy()
    inputs = Inputs(rows[:6].view(1, 3, 2, -1), torch.ones(1, 3, 2, dtype=torch.bool), rows[None, 6:])
    return model, inputs, maps[:6].reshape(3, 8, 64), maps[6:]


def test_frn_reconstructs_by_ridge_regression():
    model, inputs, classes, queries = on_maps({"type": "frn", "penalty": 4, "scale": 2})

    def error(pool, query):
        regression = Ridge(4 * 8 / 64, fit_intercept=False).fit(pool.T, query.T)
        return np.square(regression.predict(pool.T) - query.T).sum(0).mean()

    assert_close(model(inputs).logits[0], [[-2 * error(pool, query) for pool in classes] for query in queries])


def test_frn_adds_the_mean_squared_cosine_between_classes():
    model, inputs, classes, _ = on_maps({"type": "frn", "orthogonality": 0.5})
    labels = torch.tensor([[0, 1, 2, 0]])
    cross_entropy = torch.nn.functional.cross_entropy(model(inputs).logits[0], labels[0])
    squares = [np.square(1 - cdist(classes[one], classes[other], "cosine")) for one, other in [(0, 1), (0, 2), (1, 2)]]
    loss = model.loss(inputs, Episodes(None, None, None, labels, None, None))
    assert_close(loss - cross_entropy, 0.5 * np.mean(squares))


def test_dn4_sums_the_largest_cosines_of_each_position():
    model, inputs, classes, queries = on_maps("dn4")
    expected = [[np.sort(1 - cdist(query, pool, "cosine"))[:, -3:].sum() for pool in classes] for query in queries]
    assert_close(model(inputs).logits[0], expected)
