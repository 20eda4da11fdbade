"""The methods that no library has, against their papers' steps, written out for one episode with torch's layers."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from kshot_trainables.core.episodes import Inputs, Rows
from kshot_trainables.core.settings import ConfigError
from kshot_trainables.model.method import Method
from kshot_trainables.modules.span import Span
from tests.trainables.heads.comparing import WAY, assert_close, episodes, fitted, one_at_a_time, unit

SHOTS = pytest.mark.parametrize("shot", [1, 5])


def class_means(points, labels):
    return torch.stack([points[labels == label].mean(0) for label in range(WAY)])


def about_the_episodes_mean(support, query):
    mean = torch.cat([support, query]).mean(0)
    return unit(support - mean), unit(query - mean)


def test_meta_baseline_is_ten_times_the_cosine():
    features = Rows(torch.zeros(2, 2), torch.tensor([1, 1]))
    support = torch.tensor([[[[0.0, 0], [2, 0]], [[0, 2], [0, 4]]]])
    inputs = Inputs(support, torch.ones(1, 2, 2, dtype=torch.bool), torch.tensor([[[3.0, 4]]]))
    assert_close(fitted(features, head="meta_baseline")(inputs).logits, [[[6, 8]]])


@pytest.mark.parametrize("features", [3, 30])
def test_a_span_gives_distances_with_fewer_or_more_points_than_features(features):
    points, weights = torch.randn(2, 8, features + 4, generator=torch.Generator().manual_seed(0)).split(features, 2)[:2]
    assert_close(Span(points).squared_distances(weights), torch.cdist(points, weights.mT @ points).square())


@SHOTS
def test_soft_kmeans(features, shot):
    inputs = episodes(features, shot, 2).gather(features)
    found = fitted(features, head="soft_kmeans")(inputs).logits
    for logits, (raw_support, labels, raw_query) in zip(found, one_at_a_time(inputs), strict=True):
        support, query = about_the_episodes_mean(raw_support, raw_query)
        prototypes = class_means(support, labels)
        for _ in range(30):
            shares = (-5 * torch.cdist(query, prototypes).square()).softmax(1)
            prototypes = (shot * class_means(support, labels) + shares.T @ query) / (shot + shares.sum(0)[:, None])
        assert_close(logits, -5 * torch.cdist(query, prototypes).square(), 1e-3)


@SHOTS
def test_oslo(features, shot):
    inputs = episodes(features, shot, 2, unknown=5).gather(features)
    verdict = fitted(features, rejector="oslo")(inputs).verdict
    for known, logits, (raw_support, labels, raw_query) in zip(*verdict, one_at_a_time(inputs), strict=True):
        support, query = about_the_episodes_mean(raw_support, raw_query)
        prototypes = class_means(support, labels)
        shares = torch.full((len(query), WAY), 1 / WAY)
        for _ in range(2):
            cosines = query @ unit(prototypes).T
            inlier = (shares * cosines / 0.05).sum(1, keepdim=True).sigmoid()
            shares = (inlier * cosines / 0.1).softmax(1)
            members = torch.cat([F.one_hot(labels), inlier * shares])
            prototypes = members.T @ torch.cat([support, query]) / members.sum(0)[:, None]
        assert_close(known.sigmoid(), inlier[:, 0])
        assert_close(logits, query @ unit(prototypes).T / 0.1)


@pytest.mark.parametrize("alpha", [2, 7])
def test_alpha_tim_descends_its_loss_as_autograd_and_adam_do(features, alpha):
    inputs = episodes(features, 5, 1).gather(features)
    head = {"type": "tim", "alpha": alpha, "steps": 20, "centre": "episode"}
    [(support, labels, query)] = one_at_a_time(inputs)
    support, query = about_the_episodes_mean(support, query)
    prototypes = class_means(support, labels).requires_grad_()
    optimiser = torch.optim.Adam([prototypes], 1e-3)

    def logits(points):
        return -7.5 * (points[:, None] - prototypes).square().sum(2)

    def entropy(probabilities):
        return (1 - (probabilities**alpha).sum(-1)) / (alpha - 1)

    for _ in range(20):
        predicted = logits(query).softmax(1)
        optimiser.zero_grad()
        (F.cross_entropy(logits(support), labels) + entropy(predicted).mean() - entropy(predicted.mean(0))).backward()
        optimiser.step()
    assert_close(fitted(features, head=head)(inputs).logits[0], logits(query), 1e-3)


@SHOTS
def test_anil_is_gradient_descent_on_a_linear_layer(features, shot):
    inputs = episodes(features, shot, 1).gather(features)
    [(support, labels, query)] = one_at_a_time(inputs)
    layer = nn.Linear(query.shape[1], WAY, bias=False)
    nn.init.zeros_(layer.weight)
    optimiser = torch.optim.SGD(layer.parameters(), 8 / float(support.square().sum(1).mean()))
    for _ in range(10):
        optimiser.zero_grad()
        F.cross_entropy(layer(support), labels).backward()
        optimiser.step()
    assert_close(fitted(features, head="anil")(inputs).logits[0], layer(query))


def cosine_classifier(support, labels, query, start, batches, **sgd):
    """As in the code of Baseline++: a linear layer under weight normalisation, on unit vectors, times 2."""
    layer = nn.Linear(start.shape[1], WAY, bias=False)
    layer.weight.data = start
    layer = nn.utils.parametrizations.weight_norm(layer)
    optimiser = torch.optim.SGD(layer.parameters(), **sgd)
    for rows in batches:
        optimiser.zero_grad()
        F.cross_entropy(2 * layer(unit(support[rows])), labels[rows]).backward()
        optimiser.step()
    return 2 * layer(unit(query))


@SHOTS
def test_baseline_pp_is_gradient_descent_from_a_start_at_right_angles(features, shot):
    inputs = episodes(features, shot, 1).gather(features)
    [(support, labels, query)] = one_at_a_time(inputs)
    start = F.pad(torch.eye(WAY) / math.sqrt(3), (query.shape[1], 0))
    support, query = (F.pad(points, (0, WAY)) for points in (support, query))
    expected = cosine_classifier(support, labels, query, start, 100 * [slice(None)], lr=0.01 * len(labels) / 4)
    assert_close(fitted(features, head="baseline_pp")(inputs).logits[0], expected)


def test_baseline_pp_is_nearer_to_a_random_run_of_the_papers_steps_than_another_such_run_is(real_features):
    torch.manual_seed(0)
    inputs = episodes(real_features, 5, 3).gather(real_features)
    theirs = []
    for support, labels, query in 2 * one_at_a_time(inputs):
        start = nn.Linear(query.shape[1], WAY).weight.detach()
        batches = [rows for _ in range(100) for rows in torch.randperm(len(labels)).split(4)]
        sgd = {"lr": 0.01, "momentum": 0.9, "dampening": 0.9, "weight_decay": 1e-3}
        theirs.append(cosine_classifier(support, labels, query, start, batches, **sgd).argmax(1))
    ours = fitted(real_features, head="baseline_pp")(inputs).logits.argmax(2)
    first, second = torch.stack(theirs).chunk(2)
    assert (ours == first).sum() > (second == first).sum()


@pytest.fixture
def feat(made_up_features):
    """With an attention that does something."""
    model = fitted(
        made_up_features, head={"type": "feat", "width": 16, "temperature": 8, "normalise": False}, rejector="snatcher"
    )
    nn.init.normal_(model.parts["head"].attention.output.weight, std=0.3, generator=torch.Generator().manual_seed(0))
    return model


def test_feat_adds_the_loss_of_classifying_each_image_by_the_adapted_classes(feat, made_up_features):
    truth = episodes(made_up_features, 2, 1)
    inputs = truth.gather(made_up_features)
    [(support, labels, query)] = one_at_a_time(inputs)
    points = torch.cat([support, query])
    labels = torch.cat([labels, truth.labels[0]])
    attention = feat.parts["head"].attention
    centres = torch.stack([attention(points[labels == label]).mean(0) for label in range(WAY)])
    second = F.cross_entropy(-torch.cdist(points, centres).square() / 16, labels)
    assert_close(feat.loss(inputs, truth), F.cross_entropy(feat(inputs).logits[0], truth.labels[0]) + 0.1 * second)


def test_snatcher_measures_how_far_the_adapted_prototypes_move(feat, made_up_features):
    inputs = episodes(made_up_features, 2, 1, unknown=2).gather(made_up_features)
    [(support, labels, queries)] = one_at_a_time(inputs)
    attention = feat.parts["head"].attention
    adapted = attention(class_means(support, labels))
    expected = []
    for query in queries:
        replaced = class_means(support, labels)
        replaced[(adapted - query).norm(dim=1).argmin()] = query
        expected.append(-(attention(replaced) - adapted).square().sum())
    assert_close(feat(inputs).verdict.known[0], expected)


def test_snatcher_needs_feat():
    with pytest.raises(ValueError, match="Add head: feat") as caught:
        Method.model_validate({"rejector": "snatcher"})
    assert isinstance(caught.value.errors()[0]["ctx"]["error"], ConfigError)
