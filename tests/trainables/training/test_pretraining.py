"""Pre-training's growing images, its own read-out, its validation and its loss."""

import pytest
import torch

from kshot_trainables.core.episodes import Rows
from kshot_trainables.core.hardware import Machine
from kshot_trainables.losses.cross_entropy import CrossEntropy
from kshot_trainables.model.method import Method
from kshot_trainables.parts import Dimensions, ImageBatch
from kshot_trainables.pipeline.stage_cache import StageCache
from kshot_trainables.training import trainer
from kshot_trainables.training.trainer import Trainer
from tests.trainables import cases


def growing(machine, sizes=(16, 20, 24), epochs=3.5):
    pretrain = cases.FAST_PRETRAINING | {"sizes": sizes, "epochs": epochs, "batch": 6, "validation": False}
    method = Method.model_validate({"backbone": cases.FAST_BACKBONE, "train": {"pretrain": pretrain}})
    pixels = torch.randint(256, (12, 24, 24, 3), dtype=torch.uint8, generator=torch.manual_seed(0))
    images = Rows(pixels.to(machine.torch_device), torch.tensor([6, 6], device=machine.torch_device))
    return Trainer.on_batches(method, Dimensions(3, 24, 2), machine, 0, images)


def test_each_size_has_an_equal_share_of_the_steps():
    training = growing(Machine(device="cpu", precision="float32"))
    seen = []
    training.model.backbone.blocks[0].register_forward_pre_hook(lambda _, given: seen.append(given[0].shape[2:]))
    assert sum(training.advance(7)) == 7
    assert seen == [(side, side) for side in (16, 16, 16, 20, 20, 24, 24)]


@pytest.fixture
def scores(monkeypatch):
    """Validation gives these, in turn."""
    scores = []
    monkeypatch.setattr(trainer, "evaluate", lambda *_, **__: {"accuracy": torch.tensor(scores.pop(0))})
    return scores


def fast_job(stages, train=None, **pretrain):
    train = {"episodes": 0, "pretrain": cases.FAST_PRETRAINING | pretrain} | (train or {})
    return cases.job(cases.glyph_data(stages), {"backbone": cases.FAST_BACKBONE}, train)


def test_the_best_checkpoint_is_kept_and_the_result_has_both_curves(scores, tmp_path, monkeypatch):
    filters = {}
    validate = Trainer._validate

    def noting(self, selection):
        filters[self.step] = self.model.backbone.blocks[1][0].weight.detach().clone()
        validate(self, selection)

    monkeypatch.setattr(Trainer, "_validate", noting)
    scores += [0.25, 0.75, 0.5]
    result = cases.result_of(fast_job(tmp_path), tmp_path)
    assert result.curves["pretraining_validation"] == [(2, 0.25), (4, 0.75), (6, 0.5)]
    assert [step for step, _ in result.curves["pretraining_loss"]] == [1, 2, 3, 4, 5, 6]
    tested = StageCache(tmp_path).read("train", result.stages["train"]).tensors["backbone.blocks.1.0.weight"]
    assert tested.equal(filters[4])
    assert not tested.equal(filters[6])


def test_with_the_validation_classes_it_stops_at_the_share_where_the_run_without_them_was_best(
    scores, tmp_path, steps_trained
):
    scores += [0.25, 0.75, 0.5]
    result = cases.result_of(fast_job(tmp_path, {"classes": "train+val"}), tmp_path)
    assert len(steps_trained) == 6 + 5  # two thirds of 8 steps
    assert result.curves["pretraining_validation"] == [(2, 0.25), (4, 0.75), (6, 0.5)]


def test_a_turned_image_is_of_a_new_class_and_the_batch_is_left_alone():
    images = torch.rand(8, 1, 4, 4, generator=torch.manual_seed(0))
    labels = torch.tensor([0, 1, 2, 0, 1, 2, 0, 1])
    loss = CrossEntropy(CrossEntropy.Settings(type="cross_entropy", turned=0.5), Dimensions(1, 4, 3, features=16))
    batch = ImageBatch(images.clone(), labels.clone(), lambda some: some.flatten(1), None)
    turns = [1, 2, 3, 1, 0, 0, 0, 0]
    turned = torch.stack([image.rot90(turn, (1, 2)) for image, turn in zip(images, turns, strict=True)])
    expected = torch.nn.functional.cross_entropy(loss.classifier(turned.flatten(1)), labels + 3 * torch.tensor(turns))
    torch.testing.assert_close(loss(batch), expected)
    assert batch.images.equal(images)
    assert batch.labels.equal(labels)


def test_muon_trains_a_branch_as_it_trains_the_backbone():
    train = cases.TRAIN | {"episodes": 1, "optimizer": "muon", "lr": 0.1}
    method = Method.model_validate({"rejector": "meta_bce", "train": train})
    pixels = torch.randint(256, (12, 16, 16, 3), dtype=torch.uint8, generator=torch.manual_seed(0))
    machine = Machine(device="cpu", precision="float32")
    training = Trainer.on_episodes(method, Dimensions(3, 16, 3), machine, 0, Rows(pixels, torch.full((3,), 4)))
    filters = training.model.branches["rejector"][0][0].weight
    before = filters.detach().clone()
    list(training.advance(1))
    assert (filters - before).norm().item() == pytest.approx(0.1 * before.norm().item(), rel=0.05)
