"""What every part in the catalogue must do."""

import copy
from dataclasses import replace

import pytest
import torch

from kshot_trainables import evaluation, fitting
from kshot_trainables.episodes import Inputs, Origin, Rows, Sampler
from kshot_trainables.heads import matching, relation
from kshot_trainables.method import Method
from kshot_trainables.model import Model
from kshot_trainables.parts import Dimensions
from kshot_trainables.tasks import Shape
from kshot_trainables.tasks import Test as EpisodeTest
from tests.trainables import cases

pytestmark = pytest.mark.parametrize(("kind", "name"), cases.PARTS)
SHAPE = Shape(way=4, shot=3, query=2, unknown=2)


def features_for(model):
    return cases.clusters(12, features=sum(model.widths.values()))


@pytest.fixture
def model(kind, name):
    method = Method.model_validate({"rejector": "threshold"} | cases.method_with(kind, name))
    model = cases.awaken(Model(method, Dimensions(1, 16, 12), 0, cases.CPU))
    fitting.fit(model, features_for(model), features_for(model), Shape(way=3, shot=2, query=2), 0)
    return model


@pytest.fixture
def inputs(model):
    features = features_for(model)
    return Sampler(features.counts, SHAPE, 0).draw(0, 3).gather(features)


def scores(model, inputs):
    verdict = model(inputs).verdict
    return torch.cat([verdict.logits, verdict.known[..., None]], 2)


def test_a_score_does_not_depend_on_other_queries_or_episodes(model, inputs):
    alone = Inputs(inputs.support[1:2], inputs.mask[1:2], inputs.query[1:2, 4:5], Origin(inputs.origin.seeds[1:2]))
    torch.testing.assert_close(scores(model, alone), scores(model, inputs)[1:2, 4:5], atol=1e-4, rtol=1e-4)


def test_a_score_does_not_depend_on_the_order_of_classes(model, inputs):
    order = [2, 0, 3, 1]
    shuffled = scores(
        model, replace(inputs, support=inputs.support[:, order], origin=Origin(inputs.origin.seeds[:, order]))
    )
    torch.testing.assert_close(shuffled, scores(model, inputs)[..., [*order, 4]], atol=1e-4, rtol=1e-4)


def test_a_masked_shot_is_as_good_as_absent(model, inputs):
    fewer = replace(inputs, support=inputs.support[:, :, :2], mask=inputs.mask[:, :, :2])
    padded = replace(inputs, support=inputs.support.clone(), mask=inputs.mask.clone())
    padded.support[:, :, 2], padded.mask[:, :, 2] = 99.0, False
    torch.testing.assert_close(scores(model, padded), scores(model, fewer), atol=1e-4, rtol=1e-4)


def test_a_score_does_not_depend_on_the_size_of_a_batch(model, monkeypatch):
    test = EpisodeTest.of("open_set", 3, 3, 2, 2, 5)
    together = evaluation.predict(model, features_for(model), test, 0)
    monkeypatch.setattr(evaluation, "_FEATURES_IN_A_BATCH", {"cpu": 1})
    monkeypatch.setattr(matching, "_PAIRS_IN_A_BATCH", {"cpu": 1})
    monkeypatch.setattr(relation, "_VALUES_IN_A_BATCH", {"cpu": 1})
    torch.testing.assert_close(evaluation.predict(model, features_for(model), test, 0), together, atol=1e-4, rtol=1e-4)


def test_each_class_may_have_its_own_number_of_shots(model, inputs):
    unequal = replace(inputs, mask=torch.arange(3).expand(3, 4, 3) < torch.tensor([3, 2, 2, 3])[:, None])
    other_padding = replace(unequal, support=inputs.support.where(unequal.mask[..., None], 99.0))
    torch.testing.assert_close(scores(model, other_padding), scores(model, unequal), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(scores(model, unequal), scores(model, inputs))


def test_testing_changes_nothing_and_an_image_is_embedded_alone(model):
    images = torch.randint(256, (6, 16, 16, 1), dtype=torch.uint8, generator=torch.manual_seed(0))
    before, machine = copy.deepcopy(model.train().state_dict()), cases.Machine(device="cpu", precision="float32")
    together, alone = (
        evaluation.embed(model, Rows(x, torch.tensor([len(x)])), machine).values for x in (images, images[:1])
    )
    evaluation.evaluate(model.train(), features_for(model), EpisodeTest.of("open_set", 3, 2, 2, 2, 5), 0, 0.0)
    torch.testing.assert_close(alone, together[:1], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_it_learns_on_easy_data_and_scores_the_same_from_stored_weights(kind, name, tmp_path):
    heavy = kind == "backbone" and name != "conv64"
    train = {"episodes": 25, "way": 5} if heavy else {"episodes": 120 if name == "relation" else 60, "way": 8}
    method = cases.method_with(kind, name, **({"stem": "small"} if name == "resnet18" else {}))
    job = cases.job(cases.glyph_data(tmp_path), method, train, shot=1 if name == "clear" else 3)
    result = cases.result_of(job, tmp_path)
    assert result.state == "complete", result.cause
    if job.method.trains:
        losses = [value for _, value in result.curves["loss"]]
        assert sum(losses[-10:]) < sum(losses[:10]) - 0.1 * abs(sum(losses[:10]))
    for metric, value in result.metrics.items():
        if metric.endswith("auroc") or metric.startswith("closed_set"):
            chance = 0.5 if metric.endswith("auroc") else 1 / 3
            assert value > chance + 0.08, metric
    for path in [*(tmp_path / "evaluate").iterdir(), *(tmp_path / "embed").iterdir()]:
        path.unlink()
    assert cases.result_of(job, tmp_path).metrics == result.metrics
