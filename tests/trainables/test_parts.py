"""Each part against a case worked by hand from its equation."""

import math

import pytest
import torch
from torch import nn

from kshot_trainables.episodes import Episodes, Inputs
from kshot_trainables.method import Method
from kshot_trainables.model import Model
from kshot_trainables.parts import Dimensions

CPU = torch.device("cpu")
D = 64  # Conv64's features at 16 px. The cases use the first two.


def build(size=16, **settings):
    return Model(Method.model_validate(settings), Dimensions(3, size, classes=3), 0, CPU)


def pad(values):
    return nn.functional.pad(torch.tensor([values], dtype=torch.float32), (0, D - 2))


# Class means (1, 0) and (0, 3).
INPUTS = Inputs(pad([[[0, 0], [2, 0]], [[0, 2], [0, 4]]]), torch.ones(1, 2, 2, dtype=torch.bool), pad([[1, 1], [0, 2]]))
TRUTH = Episodes(None, None, None, labels=torch.tensor([[0, 1]]), classes=torch.tensor([[2, 0]]))


def scale_by(layer, factor):
    with torch.no_grad():
        layer.weight.copy_(factor * torch.eye(*layer.weight.shape))
        layer.bias.zero_()


def check(actual, expected):
    torch.testing.assert_close(actual.squeeze(0), torch.tensor(expected, dtype=torch.float32))


def softplus(x):
    return math.log1p(math.exp(x))


def test_conv64_has_the_appendixs_size():
    backbone = build(84).parts["backbone"]
    assert round(sum(weight.numel() for weight in backbone.parameters()) / 1e6, 3) == 0.113
    assert backbone(torch.rand(2, 3, 84, 84)).shape == (2, 1600) == (2, backbone.features)


def test_conv64_is_the_network_as_usually_written():
    backbone, images = build(28).parts["backbone"], torch.rand(6, 3, 28, 28, generator=torch.manual_seed(0))
    blocks = [[conv, bn, nn.ReLU(), nn.MaxPool2d(2)] for conv, bn in zip(backbone.conv, backbone.bn, strict=True)]
    usual = nn.Sequential(*(layer for block in blocks for layer in block), nn.Flatten())
    torch.testing.assert_close(backbone(images), usual((images - 0.45) / 0.225))


def test_protonet_is_minus_the_squared_distance_over_the_temperature():
    model = build(head={"type": "protonet", "temperature": 2})
    check(model(INPUTS).logits, [[-1 / 2, -5 / 2], [-5 / 2, -1 / 2]])
    check(model.loss(INPUTS, TRUTH), softplus(-2))


def test_protonets_default_temperature_is_the_root_of_the_feature_count():
    check(build()(INPUTS).logits, [[-1 / 8, -5 / 8], [-5 / 8, -1 / 8]])


def test_matching_networks_sum_the_attention_of_a_class():
    inputs = Inputs(pad([[[1, 0], [0, 2]], [[-3, 0], [1, 0]]]), INPUTS.mask, pad([[5, 0]]))
    first, second = math.e + 1, 1 / math.e + math.e
    probabilities = build(head={"type": "matching", "temperature": 1})(inputs).logits.softmax(2)
    check(probabilities, [[first / (first + second), second / (first + second)]])


def test_cph_mixes_by_alpha_and_maps_each_example_to_its_class_mean():
    model = build(prototypes={"type": "cph", "alpha": 0.25})
    cph = model.parts["prototypes"]
    scale_by(cph.hallucinator[0], 3)
    check(model(INPUTS).prototypes[..., :2], [[1.5, 0], [0, 4.5]])  # 0.25 × 3c + 0.75 × c
    check(cph.loss(model(INPUTS), TRUTH), (1**2 + 5**2 + 3**2 + 9**2) / 4 / D)


@pytest.mark.parametrize(
    ("settings", "shapes"),
    [
        ({}, [(64, 64)]),
        ({"layers": 2}, [(500, 64), (64, 500)]),
        ({"width": 7}, [(7, 64), (64, 7)]),
        ({"layers": 1, "width": 7}, [(64, 64)]),
    ],
)
def test_the_architectures_of_g_and_h(settings, shapes):
    model = build(prototypes={"type": "cph", **settings}, rejector={"type": "ocml", **settings})
    for network in (model.parts["prototypes"].hallucinator, model.parts["rejector"].transfer):
        assert [tuple(layer.weight.shape) for layer in network if isinstance(layer, nn.Linear)] == shapes


def test_ocml_scores_by_the_best_one_class_classifier():
    model = build(rejector="ocml")
    scale_by(model.parts["rejector"].transfer[0], D)  # so that w is the class mean
    check(model.parts["rejector"].class_logits(INPUTS), [[1, 3], [0, 6]])
    check(model(INPUTS).verdict.known, [3, 6])


def test_ocmls_loss_weighs_positives_and_negatives_equally():
    model = build(rejector="ocml")
    scale_by(model.parts["rejector"].transfer[0], D)
    inputs = Inputs(pad([[[1, 0]], [[2, 0]], [[3, 0]]]), torch.ones(1, 3, 1, dtype=torch.bool), pad([[1, 0]]))
    truth = Episodes(None, None, None, torch.tensor([[0]]), None)
    check(model.parts["rejector"].loss(model(inputs), truth), softplus(-1) / 2 + (softplus(2) + softplus(3)) / 4)


def test_threshold_scores_by_the_nearest_prototype():
    check(build(head={"type": "protonet", "temperature": 1}, rejector="threshold")(INPUTS).verdict.known, [-1, -1])


@pytest.mark.parametrize("temperature", [1, 0.01])
def test_max_probability_keeps_its_order_where_the_softmax_would_round_to_one(temperature):
    model = build(head={"type": "protonet", "temperature": temperature}, rejector="max_probability")
    inputs = Inputs(INPUTS.support, INPUTS.mask, pad([[1, 1], [1, 0]]))
    check(model(inputs).verdict.known, [4 / temperature, 10 / temperature])  # log p / (1 - p)


def test_the_global_classifier_uses_the_classes_of_the_split():
    model = build(losses=[{"type": "global_classifier", "weight": 2}])
    part = model.parts["loss_global_classifier"]
    scale_by(part.classifier, 1)  # logits (1, 1, 0) for class 2, and (0, 2, 0) for class 0
    check(part.loss(model(INPUTS), TRUTH), math.log(2 * math.e + 1) + math.log(2 + math.e**2))


def test_all_methods_start_from_the_same_backbone():
    plain, other = build().parts["backbone"], build(prototypes="cph", rejector="ocml").parts["backbone"]
    torch.testing.assert_close(plain.state_dict(), other.state_dict(), rtol=0, atol=0)
