"""The fast layers against torch's own."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from kshot_trainables.backbones.conv64 import conv_block
from kshot_trainables.layers import winograd
from kshot_trainables.layers.pooling import norm_pool_relu
from tests.trainables.layers.comparing import assert_near, assert_same, error, everything, noise, plain, unsettled
from tests.trainables.test_parts import build

CHANNELS = st.sampled_from([32, 64, 96])
LAYOUTS = st.sampled_from([torch.channels_last, torch.contiguous_format])
BLOCKS = pytest.mark.parametrize(("channels", "pool"), [(1, True), (3, True), (3, False), (64, True), (64, False)])
PRECISIONS = pytest.mark.parametrize("bf16", [False, True])


def sides(smallest):
    return st.tuples(st.integers(smallest, 15), st.integers(smallest, 15))


@given(st.integers(1, 20), CHANNELS, CHANNELS, sides(3), st.integers(0, 1), st.sampled_from([4, 6]), LAYOUTS)
def test_tiles_give_the_convolution_and_its_gradients(images, inputs, outputs, size, padding, side, layout):
    maps = noise(images, inputs, *size).contiguous(memory_format=layout).requires_grad_()
    weight = noise(outputs, inputs, 3, 3, seed=1).contiguous(memory_format=layout).requires_grad_()
    results = [winograd._Tiled.apply(maps, weight, padding, side)]
    results.append(F.conv2d(maps.double(), weight.double(), padding=padding))
    along = noise(*results[1].shape, seed=2)
    ours, truths = ([result, *torch.autograd.grad(result, (maps, weight), along.to(result))] for result in results)
    assert_near(ours, truths, 2e-5)


def test_tiles_are_chosen_where_they_save_work():
    small = torch.empty(64, 64, 3, 3)
    assert [winograd._tile_side(1, side, side, small) for side in (42, 20, 8, 5, 3, 2)] == [6, 4, 4, 6, 4, None]
    large = torch.empty(640, 640, 3, 3)
    assert [winograd._tile_side(images, 10, 10, large) for images in (1, 30)] == [None, 6]


def test_a_cpu_with_amx_keeps_torchs_convolution_in_bf16(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: True)
    maps = noise(2, 32, 8, 8)
    weight = noise(32, 32, 3, 3, seed=1)
    with torch.autocast("cpu"):
        assert torch.equal(winograd.convolve(maps, weight, 1), F.conv2d(maps, weight, padding=1))


@given(st.integers(1, 4), CHANNELS, sides(2), st.integers(1, 2), st.booleans(), LAYOUTS)
def test_the_fused_pass_is_batch_norm_a_pool_and_relu(images, channels, size, window, training, layout):
    maps = (0.5 + noise(images, channels, *size)).contiguous(memory_format=layout).requires_grad_()
    norm = unsettled(nn.BatchNorm2d(channels)).train(training)
    theirs = nn.Sequential(copy.deepcopy(norm), nn.MaxPool2d(window), nn.ReLU()).double()
    norm.forward = lambda maps: norm_pool_relu(maps, norm, window)
    assert_near(everything(norm, maps), everything(theirs, maps.double()), 1e-5)


def test_a_mean_far_from_zero_costs_the_variance_no_digits():
    maps = 1000 + noise(3, 32, 9, 9)
    norm = nn.BatchNorm2d(32, momentum=1)
    norm_pool_relu(maps, norm, 2)
    assert error(norm.running_var, maps.double().var((0, 2, 3))) < 1e-5


@given(st.integers(2, 4), st.integers(1, 3), sides(2), LAYOUTS)
def test_a_first_block_is_the_plain_one(images, channels, size, layout):
    maps = (0.5 + noise(images, channels, *size)).contiguous(memory_format=layout)
    assert_same(unsettled(conv_block(channels)), maps, 2e-5)


@BLOCKS
@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize("learns", [False, True])
def test_a_block_is_the_plain_one(channels, pool, padding, learns):
    maps = (0.5 + noise(3, channels, 11, 8)).requires_grad_(learns)
    assert_same(unsettled(conv_block(channels, pool=pool, padding=padding)), maps, 5e-5)


def test_a_blank_background_ties_every_window_and_is_counted_once():
    images = torch.ones(4, 1, 12, 12)
    images[:, :, 3:6, 4:9] = noise(4, 1, 3, 5)
    assert_same(unsettled(conv_block(1)), images, 2e-5)


@pytest.mark.parametrize(("name", "size"), [("conv64", 44), ("resnet12", 16), ("resnet10", 64)])
def test_a_backbone_is_the_plain_one(name, size, monkeypatch):
    monkeypatch.setitem(winograd._PIXELS_THAT_REPAY_A_LARGE_LAYER, torch.float32, 0)
    assert_same(unsettled(build(size, backbone=name).backbone), noise(3, 3, size, size), 1e-3)


@BLOCKS
@PRECISIONS
def test_a_block_is_about_as_near_the_truth_as_torchs_in_the_same_precision(channels, pool, bf16):
    """On smooth images far from zero, whose variance is the hardest to take from sums."""
    block = unsettled(conv_block(channels, pool=pool))
    maps = 2 + F.interpolate(noise(6, channels, 3, 3), 16, mode="bicubic") + 0.05 * noise(6, channels, 16, 16)
    maps.requires_grad_(channels == 64)
    theirs = plain(block)
    truths = everything(plain(block).double(), maps.double())
    with torch.autocast("cpu", enabled=bf16):
        results = [everything(module, maps) for module in (block, theirs)]
    for ours, torchs, truth in zip(*results, truths, strict=True):
        assert ours.dtype == torchs.dtype
        assert error(ours, truth) <= 2 * error(torchs, truth) + 2e-5


@BLOCKS
@PRECISIONS
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("corner", [(0, 0), (3, 4), (7, 7)])
def test_a_nan_among_the_maps_comes_through(channels, pool, bf16, training, corner):
    maps = noise(2, channels, 8, 8)
    maps[0, 0, *corner] = torch.nan
    block = unsettled(conv_block(channels, pool=pool)).train(training)
    theirs = plain(block)(maps)
    with torch.autocast("cpu", enabled=bf16):
        ours = block(maps)
    assert theirs.isnan().any()
    assert ours[theirs.isnan()].isnan().all()
    assert block[1].running_var.isnan().all() == training


@BLOCKS
@PRECISIONS
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_filter_or_a_gradient_that_has_diverged_shows(channels, pool, bf16, value):
    block = unsettled(conv_block(channels, pool=pool))
    maps = noise(2, channels, 8, 8)
    with torch.autocast("cpu", enabled=bf16, cache_enabled=False):
        (block(maps) * value).sum().backward()
        assert not any(weight.grad.isfinite().all() for weight in block.parameters())
        with torch.no_grad():
            block[0].weight[5, 0, 1, 1] = value
        assert block(maps)[:, 5].isnan().all()


@PRECISIONS
def test_an_images_features_depend_on_neither_its_batch_nor_the_threads(bf16, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    network = unsettled(nn.Sequential(conv_block(3), conv_block(64), conv_block(64, pool=False))).eval()
    images = noise(11, 3, 26, 26)

    def embed(images):
        with torch.inference_mode(), torch.autocast("cpu", enabled=bf16):
            return network(images)

    with ThreadPoolExecutor(2) as threads:
        assert torch.equal(embed(images), torch.cat(list(threads.map(embed, images.split([1, 3, 7])))))
