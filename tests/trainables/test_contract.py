"""What every part in the catalogue must do."""

import copy
from dataclasses import replace

import pytest
import torch

from kshot_trainables import evaluation, fitting
from kshot_trainables.episodes import Sampler
from kshot_trainables.method import Method
from kshot_trainables.model import Model
from kshot_trainables.parts import Dimensions
from kshot_trainables.tasks import Shape
from kshot_trainables.tasks import Test as EpisodeTest
from tests.trainables import cases

pytestmark = pytest.mark.parametrize(("kind", "name"), cases.PARTS)
FEATURES = cases.clusters(12)


@pytest.fixture
def model(kind, name):
    method = Method.model_validate({"rejector": "threshold"} | cases.method_with(kind, name))
    model = Model(method, Dimensions(1, 16, 12), 0, cases.CPU)
    fitting.fit(model, FEATURES, Shape(way=3, shot=2, query=2), 0)
    return model


@pytest.fixture
def inputs():
    return Sampler(FEATURES.counts, Shape(way=4, shot=3, query=2, unknown=2), 0).draw(0, 3).gather(FEATURES.values)


def scores(model, inputs):
    verdict = model(inputs).verdict
    return torch.cat([verdict.logits, verdict.known[..., None]], 2)


def test_a_score_does_not_depend_on_other_queries_or_episodes(model, inputs):
    alone = replace(inputs, support=inputs.support[1:2], mask=inputs.mask[1:2], query=inputs.query[1:2, 4:5])
    torch.testing.assert_close(scores(model, alone), scores(model, inputs)[1:2, 4:5], atol=1e-4, rtol=1e-4)


def test_a_score_does_not_depend_on_the_order_of_classes(model, inputs):
    order = [2, 0, 3, 1]
    shuffled = scores(model, replace(inputs, support=inputs.support[:, order]))
    torch.testing.assert_close(shuffled, scores(model, inputs)[..., [*order, 4]], atol=1e-4, rtol=1e-4)


def test_a_masked_shot_is_as_good_as_absent(model, inputs):
    fewer = replace(inputs, support=inputs.support[:, :, :2], mask=inputs.mask[:, :, :2])
    padded = replace(inputs, support=inputs.support.clone(), mask=inputs.mask.clone())
    padded.support[:, :, 2], padded.mask[:, :, 2] = 99.0, False
    torch.testing.assert_close(scores(model, padded), scores(model, fewer), atol=1e-4, rtol=1e-4)


def test_testing_changes_nothing_and_an_image_is_embedded_alone(model):
    images = torch.randint(256, (6, 16, 16, 1), dtype=torch.uint8, generator=torch.manual_seed(0))
    before, machine = copy.deepcopy(model.train().state_dict()), cases.Machine(device="cpu", precision="float32")
    together, alone = (evaluation.embed(model, evaluation.Rows(x, None), machine).values for x in (images, images[:1]))
    evaluation.evaluate(model.train(), FEATURES, EpisodeTest.of("open_set", 3, 2, 2, 2, 5), 0, 0.0)
    torch.testing.assert_close(alone, together[:1], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_it_learns_on_easy_data_and_scores_the_same_from_stored_weights(kind, name, tmp_path):
    job = cases.job(cases.glyph_data(tmp_path), cases.method_with(kind, name), {"episodes": 60, "way": 8, "lr": 0.005})
    result = cases.result_of(job, tmp_path)
    assert result.state == "complete", result.cause
    losses = [value for _, value in result.curves["loss"]]
    assert sum(losses[-10:]) < 0.8 * sum(losses[:10])
    assert result.metrics["closed_set/3way-1shot/accuracy"] > 0.7
    assert result.metrics.get("one_class/1way-1shot/auroc", 1) > 0.65
    for path in [*(tmp_path / "evaluate").iterdir(), *(tmp_path / "embed").iterdir()]:
        path.unlink()
    assert cases.result_of(job, tmp_path).metrics == result.metrics
