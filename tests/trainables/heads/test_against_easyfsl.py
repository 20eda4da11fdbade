"""Each method that EasyFSL has too, query by query. Where EasyFSL departs from a paper, a subclass restores that."""

import pytest
import torch
from easyfsl import methods as peer
from easyfsl.modules import MultiHeadAttention

from tests.trainables.heads.comparing import assert_close, episodes, fitted, one_at_a_time, unit

pytestmark = pytest.mark.parametrize("shot", [1, 5])


def both(model, theirs, features, shot):
    """kshot's logits and EasyFSL's scores, which must name the same class for every query."""
    inputs = episodes(features, shot).gather(features)
    scores = []
    for support, labels, query in one_at_a_time(inputs):
        theirs.process_support_set(support, labels)
        scores.append(theirs(query).detach())
    ours = model(inputs).logits
    assert ours.argmax(2).equal(torch.stack(scores).argmax(2))
    return ours, torch.stack(scores)


def centred(features):
    return {"feature_centering": features.values.mean(0), "feature_normalization": 2}


def test_simpleshot(features, shot):
    ours, theirs = both(
        fitted(features, head="simpleshot"), peer.PrototypicalNetworks(**centred(features)), features, shot
    )
    assert_close(ours, -theirs.square() / 0.1)


def test_bd_cspn(features, shot):
    ours, theirs = both(fitted(features, head="bd_cspn"), peer.BDCSPN(**centred(features)), features, shot)
    assert_close(ours, theirs / 0.1)


def test_laplacianshot(features, shot):
    ours, theirs = both(fitted(features, head="laplacianshot"), peer.LaplacianShot(**centred(features)), features, shot)
    assert_close(ours.softmax(2), theirs, 2e-3)  # it stops early, once little changes


class EuclideanTim(peer.TIM):
    def cosine_distance_to_prototypes(self, samples):
        return -(samples[:, None] - self.prototypes).square().sum(2) / 2


def test_tim(features, shot):
    settings = {"fine_tuning_steps": 30, "fine_tuning_lr": 1e-3, "cross_entropy_weight": 0.1, "temperature": 15}
    model = fitted(features, head={"type": "tim", "steps": 30, "centre": "training"})
    ours, theirs = both(model, EuclideanTim(**settings, **centred(features)), features, shot)
    assert_close(ours, 15 * theirs, 1e-3)


class CentredPtMap(peer.PTMAP):
    def compute_features(self, images):
        features = unit(super().compute_features(images))
        return unit(features - features.mean(0))


def test_pt_map(features, shot):
    ours, theirs = both(fitted(features, head="pt_map"), CentredPtMap(fine_tuning_steps=20), features, shot)
    assert_close(ours.softmax(2), theirs, 1e-3)


def test_feat(features, shot):
    torch.manual_seed(0)
    theirs = MultiHeadAttention(1, features.values.shape[1], 32, 32).eval()
    model = fitted(features, head={"type": "feat", "width": 32, "temperature": 64, "normalise": False})
    ours = model.parts["head"].attention
    ours.project.weight.copy_(torch.cat([theirs.w_qs.weight, theirs.w_ks.weight, theirs.w_vs.weight]).detach())
    ours.output.load_state_dict(theirs.fc.state_dict())
    logits, scores = both(model, peer.FEAT(attention_module=theirs), features, shot)
    assert_close(logits, -scores.square() / 64)
