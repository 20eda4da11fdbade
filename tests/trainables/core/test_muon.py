import copy

import pytest
import torch
from torch import nn

from kshot_trainables.core import muon
from kshot_trainables.core.episodes import BatchSampler
from kshot_trainables.core.optimisation import Loop
from kshot_trainables.model.training_settings import Pretraining


@pytest.mark.parametrize("shape", [(16, 8, 3, 3), (64, 3, 3, 3), (10, 20)])
def test_it_steps_in_the_direction_of_torchs_muon_by_a_share_of_the_norm(shape):
    torch.manual_seed(0)
    weight = torch.randn(shape)
    if weight.ndim == 4:
        weight = weight.contiguous(memory_format=torch.channels_last)
    velocity = torch.zeros_like(weight)
    theirs = nn.Parameter(torch.zeros_like(weight.flatten(1)))
    reference = torch.optim.Muon([theirs], lr=1, momentum=0.8, weight_decay=0)
    for _ in range(3):
        gradient = torch.randn(shape)
        theirs.data.zero_()
        theirs.grad = gradient.flatten(1).clone()
        reference.step()
        moved = weight + 0.1 * weight.norm() * (theirs.data / theirs.data.norm()).view(shape)
        expected = moved * weight.norm() / moved.norm()
        step = (expected - weight).norm()
        muon.step(weight, gradient, velocity, lr=0.1, momentum=0.8)
        assert (weight - expected).norm() < 0.05 * step  # torch's iterations are in bf16


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e6])
def test_singular_values_come_near_to_one_whatever_the_scale(scale):
    matrix = torch.randn(12, 40, generator=torch.manual_seed(0)) * torch.logspace(0, -1.5, 12)[:, None] * scale
    values = torch.linalg.svdvals(muon.orthogonalised(matrix))
    assert 0.65 < values.min() <= values.max() < 1.25


def test_a_gradient_of_zero_moves_nothing():
    weight = torch.randn(4, 6, generator=torch.manual_seed(0))
    before = weight.clone()
    muon.step(weight, torch.zeros(4, 6), torch.zeros(4, 6), lr=0.1, momentum=0.9)
    assert weight.equal(before)


def test_adamw_trains_all_but_the_backbones_layers_and_also_those_that_start_at_zero():
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Linear(5, 5), nn.LayerNorm(5), nn.Linear(5, 5))
    nn.init.zeros_(backbone[2].weight)
    ours = nn.Sequential(backbone, nn.Linear(5, 2))
    theirs = copy.deepcopy(ours)
    inputs = torch.randn(8, 5)
    settings = Pretraining(optimizer="muon", lr=0.2, adamw_lr=0.01, momentum=0.5, schedule="constant")
    Loop(ours, settings, 1, BatchSampler(torch.tensor([4]), 2, 0), [backbone]).run(0, 1, lambda *_: ours(inputs).sum())

    theirs(inputs).sum().backward()
    torch.optim.AdamW(list(theirs.parameters())[1:], lr=0.01, weight_decay=0).step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())  # the zeros pass no gradient to the first layer
    assert backbone[2].weight.any()
    assert muon.weights_of(nn.Sequential(backbone[0], backbone[1])) == [backbone[0].weight]
