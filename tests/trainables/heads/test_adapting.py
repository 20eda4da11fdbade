"""The heads that adapt the network: against finite differences, and against the same steps on a plain torch network."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from kshot_trainables.core.episodes import Episodes, Inputs, Rows
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Model
from kshot_trainables.parts import Dimensions
from tests.trainables import cases
from tests.trainables.heads.comparing import assert_close, fitted, unit

LABELS = torch.tensor([0, 0, 1, 1, 2, 2])
TRUTH = Episodes(None, None, None, torch.tensor([[2, 0, 1, 1]]), None, None)
MAML = {"type": "maml", "steps": 3, "test_steps": 3, "lr": 0.05}


def build(head, size=16, **slots):
    return Model(Method.model_validate({"head": head} | slots), Dimensions(3, size, 3), 0, cases.CPU)


def images(size=16):
    """Six examples, then four queries."""
    return torch.randint(256, (10, 3, size, size), generator=torch.Generator().manual_seed(1)) / 255


def episode_of(rows):
    return Inputs(rows[:6].view(1, 3, 2, -1), torch.ones(1, 3, 2, dtype=torch.bool), rows[None, 6:])


def inputs_for(model, pictures):
    training = model.training
    with torch.no_grad():
        rows = model.eval().embed(pictures)
    model.train(training)
    return episode_of(rows)


class PlainConv64(nn.Module):
    """With kshot's weights. BatchNorm takes the statistics of the first `examples` images, or its running ones."""

    def __init__(self, backbone, examples=None):
        super().__init__()
        self.blocks = copy.deepcopy(backbone.blocks)
        self.examples = examples

    def forward(self, pictures):
        maps = (pictures.to(self.blocks[0][0].weight) - 0.45) / 0.225
        for convolution, norm, *_ in self.blocks:
            maps = F.conv2d(maps, convolution.weight, padding=1)
            mean = maps[: self.examples].mean((0, 2, 3)) if self.examples else norm.running_mean
            variance = maps[: self.examples].var((0, 2, 3), correction=0) if self.examples else norm.running_var
            maps = (maps.movedim(1, 3) - mean) / (variance + norm.eps).sqrt() * norm.weight + norm.bias
            maps = F.max_pool2d(maps.movedim(3, 1).relu(), 2)
        return maps.flatten(1)


def adapted_by_sgd(backbone, batch_norm):
    """The network after MAML's steps, and its logits for the queries."""
    network = PlainConv64(backbone, 6 if batch_norm == "support" else None)
    classifier = torch.zeros(3, 64, requires_grad=True)
    rate = 8 * 3 / 5 / network(images()[:6]).square().sum(1).mean().item()
    optimiser = torch.optim.SGD([{"params": network.parameters()}, {"params": classifier, "lr": rate}], 0.05)
    for _ in range(3):
        F.cross_entropy(network(images()[:6]) @ classifier.T, LABELS).backward()
        optimiser.step()
        optimiser.zero_grad()
    return network, network(images())[6:] @ classifier.T


@pytest.mark.parametrize("batch_norm", ["support", "running"])
@pytest.mark.parametrize("training", [False, True])
def test_maml_takes_steps_of_sgd_on_the_support(batch_norm, training):
    model = build(MAML | {"batch_norm": batch_norm}).train(training)
    with torch.set_grad_enabled(training):
        logits = model(inputs_for(model, images())).logits[0]
    assert_close(logits, adapted_by_sgd(model.backbone, batch_norm)[1], 1e-3)


@pytest.mark.parametrize("batch_norm", ["support", "running"])
def test_first_order_maml_has_the_gradient_of_the_adapted_network(batch_norm):
    model = build(MAML | {"order": 1, "batch_norm": batch_norm})
    model.loss(inputs_for(model, images()), TRUTH).backward()
    network, logits = adapted_by_sgd(model.backbone, batch_norm)
    F.cross_entropy(logits, TRUTH.labels[0]).backward()
    for ours, theirs in zip(model.backbone.parameters(), network.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() < 1e-3 * theirs.grad.norm()


def slopes(loss, weights):
    """Along one random direction: by the gradient, and by finite differences.

    The step is tiny, since the loss jumps wherever a ReLU or a pool changes its mind in a step on the support.
    """
    rng = torch.Generator().manual_seed(1)
    direction = [torch.randn(each.shape, generator=rng, dtype=each.dtype) for each in weights]
    loss().backward()
    by_the_gradient = sum((each.grad * way).sum() for each, way in zip(weights, direction, strict=True))
    values = []
    for step in (1e-10, -2e-10):
        for each, way in zip(weights, direction, strict=True):
            each.data += step * way
        values.append(loss().item())
    return by_the_gradient.item(), (values[0] - values[1]) / 2e-10


@pytest.mark.parametrize("batch_norm", ["support", "running"])
@pytest.mark.parametrize("order", [1, 2])
def test_only_second_order_maml_has_the_gradient_of_finite_differences(order, batch_norm):
    model = build(MAML | {"order": order, "batch_norm": batch_norm}).double()
    inputs = inputs_for(model, images().double())
    found, expected = slopes(lambda: model.loss(inputs, TRUTH), list(model.backbone.parameters()))
    assert (found == pytest.approx(expected, rel=1e-4)) == (order == 2)


def test_the_fast_layers_give_second_order_maml_the_gradient_of_float64():
    models = [build(MAML), build(MAML).double()]
    for model, pictures in zip(models, [images(), images().double()], strict=True):
        model.loss(inputs_for(model, pictures), TRUTH).backward()
    for fast, exact in zip(*(model.parameters() for model in models), strict=True):
        assert (fast.grad - exact.grad).norm() < 1e-2 * exact.grad.norm()


@pytest.mark.parametrize(
    ("head", "is_exact"),
    [("anil", True), ({"type": "anil", "order": 1}, False), ("r2d2", True), ("metaoptnet", True)],
    ids=str,
)
def test_the_backbone_learns_through_the_solution_for_the_support(head, is_exact):
    rows = torch.rand(10, 8, generator=torch.Generator().manual_seed(0), dtype=torch.float64, requires_grad=True)
    model = fitted(Rows(rows.detach().float(), torch.tensor([10])), head=head).double().train()
    found, expected = slopes(lambda: model.loss(episode_of(rows), TRUTH), [rows])
    assert (found == pytest.approx(expected, rel=1e-3)) == is_exact


def test_fine_tuning_is_adam_on_the_network_and_a_cosine_classifier(monkeypatch):
    monkeypatch.setattr("kshot_trainables.heads.finetune._IMAGES_IN_A_BATCH", 4)
    model = build({"type": "finetune", "steps": 4, "lr": 1e-3}).double().eval()  # Adam would magnify rounding
    network = PlainConv64(model.backbone)
    classifier = unit(unit(network(images()[:6])).view(3, 2, -1).mean(1)).detach().requires_grad_()
    before = 10 * unit(network(images()[6:])) @ unit(classifier).T
    optimiser = torch.optim.Adam([*network.parameters(), classifier], 1e-3)
    for _ in range(4):
        optimiser.zero_grad()
        F.cross_entropy(10 * unit(network(images()[:6])) @ unit(classifier).T, LABELS).backward()
        optimiser.step()
    after = 10 * unit(network(images()[6:])) @ unit(classifier).T
    with torch.no_grad():
        logits = model(inputs_for(model, images().double())).logits[0]
    assert (logits - after).norm() < 1e-3 * (before - after).norm()


@pytest.mark.parametrize("head", [MAML | {"batch_norm": "running"}, {"type": "finetune", "steps": 3}], ids=str)
def test_a_class_with_more_examples_does_not_weigh_more(head):
    model = build(head).double().eval()
    pictures = images().double()
    pictures[1] = pictures[0]
    inputs = inputs_for(model, pictures / pictures.flatten(1).norm(dim=1)[:, None, None, None] * 16)
    mask = inputs.mask.clone()
    mask[0, 0, 1] = False
    with torch.no_grad():  # MAML's rate follows the examples' mean length, which changes a little
        assert_close(model(Inputs(inputs.support, mask, inputs.query)).logits, model(inputs).logits, 0.01)


def test_second_order_maml_trains_a_transformer():
    backbone = cases.tiny_timm(model="test_vit", weights=cases.tiny_weights("test_vit"), fine_tune=True)
    model = build(MAML | {"steps": 2}, 32, backbone=backbone)
    model.loss(inputs_for(model, images(32)), TRUTH).backward()
    assert all(weights.grad.isfinite().all() for weights in model.backbone.parameters() if weights.grad is not None)
    assert next(model.backbone.parameters()).grad.any()


@pytest.mark.parametrize("network", ["test_resnet", "test_vit"])
def test_fine_tuning_moves_a_frozen_timm_network_within_the_episode_alone(network):
    backbone = cases.tiny_timm(model=network, weights=cases.tiny_weights(network))

    def loss(lr):
        """On the examples themselves."""
        model = build({"type": "finetune", "steps": 5, "lr": lr}, 32, backbone=backbone).eval()
        before = copy.deepcopy(model.state_dict())
        pictures = images(32)
        with torch.no_grad():
            logits = model(inputs_for(model, torch.cat([pictures[:6], pictures[:6]]))).logits[0]
        torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
        return F.cross_entropy(logits, LABELS)

    assert loss(1e-3) < 0.9 * loss(1e-9)
