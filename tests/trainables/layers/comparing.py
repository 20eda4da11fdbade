"""Comparing kshot's layers with torch's own."""

import copy

import torch
from torch import nn

from kshot_trainables.core import randomness
from tests.trainables.cases import CPU


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def error(ours, truth):
    """The length of the difference, as a share of the truth's length."""
    assert ours.shape == truth.shape
    difference = (ours.double() - truth.double()).detach().norm()
    return float(difference / truth.detach().double().norm().clamp(min=1e-3))


def plain(module):
    """The same weights in nothing but torch's layers."""
    module = copy.deepcopy(module)
    for inner in module.modules():
        if type(inner).__module__.startswith("kshot_trainables.layers"):
            inner.__class__ = type(inner).__base__
    return module


def unsettled(module):
    """Seeded weights, with negative BatchNorm scales, which turn a maximum into a minimum, and one of 0, which ties."""
    with randomness.seeded(0, CPU), torch.no_grad():
        for inner in module.modules():
            if isinstance(inner, nn.Conv2d):
                inner.reset_parameters()
            if isinstance(inner, nn.BatchNorm2d):
                for tensor in (inner.weight, inner.bias, inner.running_mean):
                    nn.init.normal_(tensor)
                inner.weight[0] = 0
                inner.bias[0] = 1
    return module.to(memory_format=torch.channels_last)


def everything(module, maps):
    """The output, each gradient, and each running statistic."""
    with randomness.seeded(0, CPU):
        output = module(maps)
    wanted = list(module.parameters())
    if maps.requires_grad:
        wanted.append(maps)
    return [output, *torch.autograd.grad(output, wanted, noise(*output.shape, seed=1).to(output)), *module.buffers()]


def assert_near(ours, truths, tolerance):
    errors = [error(our, truth) for our, truth in zip(ours, truths, strict=True)]
    assert all(each <= tolerance for each in errors), errors


def assert_same(module, maps, tolerance):
    """Two training steps and a test, against torch's layers in float64."""
    theirs = plain(module).double()
    for training in (True, True, False):
        ours = everything(module.train(training), maps)
        assert_near(ours, everything(theirs.train(training), maps.double()), tolerance)
    with torch.no_grad():
        assert_near([module(maps)], [theirs(maps.double())], tolerance)
