"""`train.pretrain.loss` is a slot, and its loss sees the images."""

import copy

import pytest
import torch
from torch.nn import functional as F

import kshot
from kshot_trainables.core import plugins
from kshot_trainables.core.episodes import Rows
from kshot_trainables.core.hardware import Machine
from kshot_trainables.model.method import Method
from kshot_trainables.parts import Dimensions
from kshot_trainables.training.trainer import Trainer
from tests import helpers
from tests.study.own_parts import scores, write_parts

pytestmark = pytest.mark.usefixtures("lean")

PARTS = """
F = nn.functional

class Rotation(PretrainingLoss):
    class Settings(PretrainingLoss.Settings):
        share: float = 0.5
    def __init__(self, settings, dimensions):
        super().__init__(settings, dimensions)
        self.classes = nn.Linear(dimensions.features, dimensions.classes)
        self.turns = nn.Linear(dimensions.features, 4)
    def forward(self, batch):
        turns = torch.arange(4).repeat_interleave(len(batch.images))
        vectors = batch.embed(torch.cat([batch.images.rot90(turn, (2, 3)) for turn in range(4)]))
        by_class = F.cross_entropy(self.classes(vectors), batch.labels.repeat(4))
        return torch.lerp(by_class, F.cross_entropy(self.turns(vectors), turns), self.settings.share)

class Detached(Rotation):
    def forward(self, batch):
        return F.cross_entropy(self.classes(batch.embed(batch.images).detach()), batch.labels)

class Unreduced(Rotation):
    def forward(self, batch):
        return batch.embed(batch.images).sum(1)

class InAList(Detached):
    def __init__(self, settings, dimensions):
        super().__init__(settings, dimensions)
        self.layers = [nn.Linear(2, 2)]

class WithALoss(PretrainingLoss):
    def loss(self, outputs, truth):
        return 0
"""


@pytest.fixture(autouse=True)
def parts(tmp_path):
    write_parts(tmp_path, PARTS)


def pretrained_with(study, loss):
    study["train"] |= {"episodes": 0, "pretrain": {"epochs": 1, "batch": 16, "loss": loss}}
    return study | {"seeds": 1}


def test_a_step_of_rotation_is_that_of_a_loop_by_hand(tmp_path):
    plugins.look_in(tmp_path)
    pretrain = {"loss": "mine:Rotation", "epochs": 1, "optimizer": "sgd", "lr": 0.1}
    method = Method.model_validate({"backbone": "mine:Small", "train": {"pretrain": pretrain}})
    pixels = torch.randint(256, (6, 16, 16, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    machine = Machine(device="cpu", precision="float32")
    trainer = Trainer.on_batches(method, Dimensions(3, 16, 2), machine, 0, Rows(pixels, torch.tensor([3, 3])))
    backbone, *_, loss = copy.deepcopy(trainer.model).slots().values()
    sum(trainer.advance(1))

    convolution = backbone.blocks[0]
    images = (pixels.permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
    expected = 0
    for turn in range(4):
        vectors = convolution(images).flatten(1)
        expected += F.cross_entropy(loss.classes(vectors), torch.tensor([0, 0, 0, 1, 1, 1])) / 8
        expected += F.cross_entropy(loss.turns(vectors), torch.full((6,), turn)) / 8
        images = images.flip(3).transpose(2, 3)
    expected.backward()
    assert trainer.history.losses == pytest.approx([expected.item()])
    torch.testing.assert_close(
        trainer.model.backbone.blocks[0].weight, convolution.weight - 0.1 * convolution.weight.grad
    )


def test_methods_share_it_an_edit_runs_it_again_and_an_export_needs_none_of_it(study, tmp_path, steps_trained):
    study["methods"]["Cosine"] = {"head": "cosine"}
    file = helpers.save(pretrained_with(study, "mine:Rotation"), tmp_path)
    first = scores(helpers.run(file, tmp_path / "out"))
    assert len(steps_trained) == 3  # 48 images in batches of 16

    write_parts(tmp_path, PARTS.replace("self.settings.share", "1.0"))
    assert scores(helpers.run(file, tmp_path / "out")) != first
    assert len(steps_trained) == 6

    kshot.export(tmp_path / "out", to=tmp_path / "model.safetensors", mlflow=False)
    (tmp_path / "mine.py").unlink()
    assert kshot.load(tmp_path / "model.safetensors").card.own_parts == []


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        ("Detached", "has no gradient for the backbone"),
        ("Unreduced", "must give a tensor that is one number"),
        ("InAList", "has weights that never learn, in layers"),
    ],
)
def test_a_slip_gives_no_number(loss, cause, study, tmp_path):
    helpers.incomplete(helpers.save(pretrained_with(study, f"mine:{loss}"), tmp_path), tmp_path / "out")
    (stored,) = helpers.stored_results(tmp_path / "out").values()
    assert cause in stored["cause"]


@pytest.mark.parametrize(
    ("loss", "message"),
    [("mine:WithALoss", "Do all of its work in forward"), ("global_classifier", "no pre-training loss named")],
)
def test_bad_input_is_refused(loss, message, study, tmp_path):
    with pytest.raises(kshot.InputError, match=message):
        helpers.run(helpers.save(pretrained_with(study, loss), tmp_path), tmp_path / "out")


def test_it_keeps_the_contract(tmp_path):
    pretrain = {"loss": "mine:Rotation", "epochs": 1, "batch": 32, "lr": 0.003}
    kshot.check_part(tmp_path, train={"episodes": 0, "pretrain": pretrain})
