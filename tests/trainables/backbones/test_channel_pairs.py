"""The read-outs with a value for each pair of channels."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Model
from kshot_trainables.parts import READ_OUTS, Dimensions
from tests.trainables.cases import CPU

NAMES = ["second_order", "bdc"]


def read_out(name, **settings):
    return READ_OUTS.lookup(name)(READ_OUTS.read({"type": name, **settings}), Dimensions(3, 16, 2))


def model_with(size, pool, backbone="conv64", **slots):
    method = Method.model_validate({"backbone": {"type": backbone, "pool": pool}, **slots})
    return Model(method, Dimensions(3, size, 3), 0, CPU).eval()


def test_second_order_by_hand():
    # The channels are (3, 3) and (1, -5), so the mean products are 9, -6 and 13.
    maps = torch.tensor([3.0, 3, 1, -5]).view(1, 2, 1, 2)
    expected = torch.tensor([[3, -(6**0.5), 13**0.5]]) / 28**0.5
    torch.testing.assert_close(read_out("second_order")(maps), expected, atol=1e-4, rtol=0)


def test_bdc_is_the_doubly_centred_matrix_of_distances():
    maps = torch.rand(2, 6, 4, 5, generator=torch.manual_seed(0))
    centring = np.eye(6) - 1 / 6
    for channels, ours in zip(maps.flatten(2).numpy(), read_out("bdc")(maps).numpy(), strict=True):
        distances = np.sqrt(cdist(channels, channels, "sqeuclidean") / 40 + 1e-5)
        expected = (centring @ distances @ centring)[np.triu_indices(6)]
        assert ours == pytest.approx(expected / np.linalg.norm(expected), abs=1e-4)


@pytest.mark.parametrize("name", NAMES)
def test_the_positions_may_be_in_any_order_and_dead_channels_keep_the_gradient_finite(name):
    maps = torch.randn(3, 8, 4, 4, generator=torch.manual_seed(0)).relu()
    maps[:, :2] = 0
    maps[0] = 0
    shuffled = maps.flatten(2)[..., torch.randperm(16)].view_as(maps)
    vectors = read_out(name)(maps.requires_grad_())
    torch.testing.assert_close(vectors[1:], read_out(name)(shuffled)[1:], atol=1e-4, rtol=0)
    (vectors * torch.randn_like(vectors)).sum().backward()
    assert maps.grad.isfinite().all()


@pytest.mark.parametrize("name", NAMES)
def test_channels_are_paired_within_groups(name):
    maps = torch.rand(2, 10, 3, 3, generator=torch.manual_seed(0))
    vectors = read_out(name, group=4)(maps)
    assert vectors.shape == (2, 10 + 10 + 3)
    second = vectors[:, 10:20]
    torch.testing.assert_close(second / second.norm(dim=1, keepdim=True), read_out(name)(maps[:, 4:8]))


def test_conv64_gives_two_blocks_at_one_size_with_the_weights_of_the_usual_network():
    images = torch.rand(2, 3, 32, 32, generator=torch.manual_seed(0))
    model = model_with(32, {"type": "second_order", "blocks": 2})
    usual = model_with(32, "flatten")
    *_, third, last = model.backbone.activations(images)
    assert third.shape == last.shape == (2, 64, 4, 4)
    torch.testing.assert_close(torch.nn.functional.max_pool2d(last, 2).flatten(1), usual.embed(images))
    expected = torch.cat([read_out("second_order")(third), read_out("second_order")(last)], 1)
    torch.testing.assert_close(model.embed(images), expected)


@pytest.mark.parametrize("blocks", [1, 2, 4])
def test_a_new_branch_gives_the_backbones_own_vectors(blocks):
    model = model_with(16, {"type": "bdc", "blocks": blocks, "group": 8}, rejector="meta_bce")
    embeddings = model.embed(torch.rand(2, 3, 16, 16, generator=torch.manual_seed(0)))
    torch.testing.assert_close(model.columns(embeddings, "rejector"), model.columns(embeddings, "vector"))


def test_a_wide_backbone_gets_a_vector_of_a_usable_length():
    assert model_with(16, "second_order", "resnet12").width == 10 * 2080
