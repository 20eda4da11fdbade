"""The fast recipe's settings, as a study meets them."""

import pytest
import torch
from PIL import Image, ImageOps
from safetensors.torch import save_file

import kshot
from kshot_trainables.core.episodes import Rows
from kshot_trainables.core.hardware import Machine
from kshot_trainables.evaluation.embedding import embed
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Model
from kshot_trainables.parts import Dimensions
from kshot_trainables.training import trainer
from tests import helpers
from tests.study.own_parts import write_parts
from tests.trainables import cases

pytestmark = pytest.mark.usefixtures("lean")


@pytest.fixture
def fast(study):
    study["datasets"]["photos"]["image_size"] = 24
    study["backbone"] = dict(cases.FAST_BACKBONE)
    study["train"] = {"episodes": 0, "way": 3, "shot": 2, "query": 2}
    study["train"]["pretrain"] = cases.FAST_PRETRAINING | {"sizes": [16, 24], "epochs": 2, "batch": 16}
    study["methods"] = {"Posterior": {"head": "posterior", "rejector": "posterior"}}
    return study | {"seeds": 1, "precision": "float32"}


def test_mirroring_averages_the_vectors_of_an_image_and_its_mirror_image():
    pixels = torch.randint(256, (4, 32, 32, 3), dtype=torch.uint8, generator=torch.manual_seed(0))

    def vectors(pixels, mirror):
        method = Method.model_validate(
            {"backbone": {"type": "conv64", "average_flips": mirror}, "rejector": "meta_bce"}
        )
        model = Model(method, Dimensions(3, 32, 2), 0, cases.CPU)
        return embed(model, Rows(pixels, torch.tensor([4])), Machine(device="cpu", precision="float32")).values

    expected = (vectors(pixels, mirror=False) + vectors(pixels.flip(2), mirror=False)) / 2
    torch.testing.assert_close(vectors(pixels, mirror=True), expected)


def test_a_grid_of_read_outs_and_mirroring_trains_once_and_predictions_mirror_too(
    fast, shared_photos, tmp_path, steps_trained
):
    fast["grid"] = {"backbone.average_flips": [True, False], "backbone.pool": ["mean", "second_order"]}
    fast["backbone"] = "conv64"
    helpers.run(helpers.save(fast, tmp_path), tmp_path / "out")
    assert len(steps_trained) == 6

    (tmp_path / "new").mkdir()
    photo = Image.open(next((shared_photos / "test").glob("*/*"))).resize((24, 24))
    photo.save(tmp_path / "new" / "a.png")
    ImageOps.mirror(photo).save(tmp_path / "new" / "b.png")

    def difference(model, **options):
        first, second = kshot.predict(model, support=shared_photos / "val", images=tmp_path / "new", **options)["score"]
        return abs(first - second)

    label = "Posterior (backbone.average_flips={}, backbone.pool=mean)"
    kshot.export(tmp_path / "out", method=label.format("true"), to=tmp_path / "m.safetensors", mlflow=False)
    assert difference(tmp_path / "m.safetensors") < 1e-4
    assert difference(tmp_path / "out", method=label.format("true")) < 1e-4
    assert difference(tmp_path / "out", method=label.format("false")) > 1e-3


def test_a_search_may_vary_the_optimiser_and_the_sizes(fast, tmp_path):
    fast["test"]["shot"] = 1
    fast["train"]["pretrain"]["adamw_lr"] = None
    space = {"train.pretrain.optimizer": ["muon", "nesterov"], "train.pretrain.sizes": [[16], [16, 24]]}
    fast["search"] = {"trials": 4, "seeds": 1, "sampler": "grid", "episodes": 10, "space": space}
    fast["search"]["maximize"] = "closed_set/3way-1shot/accuracy"
    helpers.run(helpers.save(fast, tmp_path), tmp_path / "out")
    results = helpers.stored_results(tmp_path / "out").values()
    searched = [result for result in results if result["job"]["split"] == "val"]
    assert len({str(result["curves"]["pretraining_loss"]) for result in searched}) == 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train.pretrain.sizes": [16, 32]}, "sizes: the images have only 24 pixels"),
        ({"train.pretrain.sizes": [8, 24]}, "sizes: conv64 takes at least 16 pixels"),
        (
            {"train.pretrain.pool": "flatten", "datasets.photos.image_size": 32},
            "sizes: .* change in length with the images. Add pool: mean",
        ),
        ({"datasets.photos.image_size": 64}, "sizes: tests have 64 pixels a side, far more"),
        ({"backbone.pool.blocks": 5}, "blocks: conv64 has only 4 blocks"),
        ({"methods.Posterior": {"head": "relation"}, "train.episodes": 1}, "average_flips: .* relation reads maps"),
        ({"train.pretrain.validation.maximize": "open_set/2way-1shot/auroc"}, "Choose a closed_set metric"),
        ({"train.pretrain.validation.maximize": "closed_set/9way-1shot/accuracy"}, "pretrain.validation: "),
        ({"train.optimizer": "nesterov", "train.momentum": 0}, "nesterov needs a momentum"),
        ({"train.pretrain.optimizer": "adamw"}, "adamw_lr: this goes with muon"),
        ({"grid": {"train.lr": [0.1, 0.2]}}, "there are none. Did you mean train.pretrain.lr"),
        ({"methods.Posterior.rejector": {"type": "ocml", "frozen": {"optimizer": "muon"}}}, "frozen. Use adamw"),
    ],
)
def test_what_cannot_work_is_refused_with_a_remedy(change, message, fast, tmp_path):
    with pytest.raises(kshot.InputError, match=message):
        helpers.run(helpers.save(fast, tmp_path), tmp_path / "out", set=change)


def test_a_read_out_whose_weights_would_stay_random_is_refused(fast, tmp_path):
    write_parts(
        tmp_path,
        """
class Learned(ReadOut):
    def __init__(self, settings, dimensions):
        super().__init__(settings, dimensions)
        self.linear = nn.Linear(64, 8)
    def forward(self, maps):
        return self.linear(maps.mean((2, 3)))
""",
    )
    fast["backbone"]["pool"] = "mine:Learned"
    helpers.incomplete(helpers.save(fast, tmp_path), tmp_path / "out")
    (result,) = helpers.stored_results(tmp_path / "out").values()
    assert "never learn, since pre-training has another" in result["cause"]
    fast["train"] |= {"episodes": 2, "validation": {"count": 1, "episodes": 5}}
    assert len(helpers.run(helpers.save(fast, tmp_path), tmp_path / "trained").summary) == 2


def test_the_caption_says_if_pretraining_kept_the_weights_that_it_started_from(fast, tmp_path, monkeypatch):
    method = Method.model_validate({})
    blocks = Model(method, Dimensions(3, 24, 6), 0, cases.CPU).backbone.blocks.state_dict()
    save_file({name: value.contiguous() for name, value in blocks.items()}, tmp_path / "start.safetensors")
    fast["backbone"] |= {"weights": "start.safetensors", "fine_tune": True}
    falling = iter([0.9, 0.8, 0.7, 0.6])
    monkeypatch.setattr(trainer, "evaluate", lambda *_, **__: {"accuracy": torch.tensor(next(falling))})
    helpers.run(helpers.save(fast, tmp_path), tmp_path / "out")
    assert "left them as they were: Posterior (1 of 1 seeds)" in (tmp_path / "out/report/tables.md").read_text()
