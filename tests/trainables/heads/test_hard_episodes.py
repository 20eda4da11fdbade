"""Easy classes in episodes on which a classifier that is fitted in the plain way fails without a sign."""

import pytest
import torch

from kshot_trainables.core.episodes import Inputs, Rows
from tests.trainables.heads.comparing import assert_close, fitted

HEADS = "simpleshot baseline_pp meta_baseline r2d2 metaoptnet feat anil soft_kmeans bd_cspn laplacianshot tim pt_map"


def episode(shots):
    """The features of all classes have a cosine of about 0.95."""
    rng = torch.Generator().manual_seed(0)
    way = len(shots)
    values = 1 + 0.2 * torch.randn(way, 1, 128, generator=rng) + 0.1 * torch.randn(way, 20, 128, generator=rng)
    mask = torch.arange(10) < torch.tensor(shots)[:, None]
    inputs = Inputs(values[None, :, :10], mask[None], values[:, 10:].flatten(0, 1)[None])
    return Rows(values.flatten(0, 1), torch.full((way,), 20)), inputs


@pytest.mark.parametrize("shots", [(3, 10), (1, 5, 5, 8, 10), (5, 5), (5, 5, 5)], ids=str)
@pytest.mark.parametrize("head", HEADS.split())
def test_unequal_shots_and_few_classes_do_no_harm(head, shots):
    features, inputs = episode(shots)
    predicted = fitted(features, head=head)(inputs).logits[0].argmax(1)
    assert (predicted == torch.arange(len(shots)).repeat_interleave(10)).float().mean() >= 0.95


@pytest.mark.parametrize("head", ["baseline_pp", "r2d2", "metaoptnet"])
def test_a_class_counts_as_if_its_examples_were_repeated_to_the_mean_number(head):
    features, inputs = episode((4, 4))
    support = inputs.support.clone()
    support[0, 0] = support[0, 0, 0]
    support[0, 1] = support[0, 1, :2].repeat(5, 1)
    model = fitted(features, head=head)
    equal, unequal = (Inputs(support, episode(shots)[1].mask, inputs.query) for shots in [(4, 4), (2, 6)])
    assert_close(model(unequal).logits, model(equal).logits)
