"""Against real data and outside figures. KSHOT_DATA names a folder with `omniglot/`, `mini-imagenet/` and
`conv64-mini-imagenet.safetensors`, the backbone on which an independent prototype measured the figures below."""

import pytest
from safetensors.torch import load_file

from kshot_trainables import evaluation, fitting, hardware
from kshot_trainables.data import cache
from kshot_trainables.data.mini_imagenet import MiniImageNet
from kshot_trainables.data.omniglot import Omniglot
from kshot_trainables.method import Method
from kshot_trainables.model import Model
from kshot_trainables.parts import Dimensions
from kshot_trainables.tasks import Metric, Shape
from kshot_trainables.tasks import Test as EpisodeTest
from tests.trainables.cases import CPU


def test_omniglot_has_the_vinyals_split(real_data):
    splits = Omniglot(type="omniglot", path=real_data / "omniglot").scan().splits.values()
    assert [len(split.names) for split in splits] == [4 * 1028, 4 * 172, 4 * 423]
    assert {count for split in splits for count in split.counts} == {20}


def build(settings):
    return Model(Method.model_validate(settings), Dimensions(3, 84, 64), 0, CPU)


@pytest.fixture(scope="module")
def features(real_data, tmp_path_factory):
    stages, model = tmp_path_factory.mktemp("stages"), build({})
    dataset = MiniImageNet(type="mini_imagenet", path=real_data / "mini-imagenet")
    splits = dataset.scan().splits
    assert [split.counts for split in splits.values()] == [[600] * 64, [600] * 16, [600] * 20]
    model.parts["backbone"].load_state_dict(load_file(real_data / "conv64-mini-imagenet.safetensors"))
    embedded = {}
    with hardware.repeatable("cpu"):
        for name, split in splits.items():
            cache.store(stages, dataset, split)
            rows = cache.load(stages, split.fingerprint, CPU)
            embedded[name] = evaluation.embed(model, rows, hardware.Machine.choose("cpu", "auto"))
    return embedded


# 1-shot and 5-shot, in percent.
PROBE = [
    (
        {"rejector": "threshold"},
        {
            "closed_set/accuracy": (43.9, 65.0),
            "one_class/accuracy": (64.2, 70.4),
            "one_class/auroc": (72.0, 76.7),
            "open_set/auroc": (58.2, 62.1),
        },
    ),
    (
        {"prototypes": {"type": "cph", "alpha": 0.75, "frozen": True}},
        {"closed_set/accuracy": (49.6, 65.5)},
    ),
    (
        {"rejector": {"type": "ocml", "frozen": True}},
        {"one_class/accuracy": (67.7, 74.2), "one_class/auroc": (75.4, 83.2), "open_set/auroc": (60.9, 66.4)},
    ),
]


def test_parts_land_within_two_points_of_the_prototype(features):
    measured, expected = {}, {}
    for number, (settings, figures) in enumerate(PROBE):
        model, rejector = build(settings), Method.model_validate(settings).rejector
        fitting.fit(model, features["train"], Shape(way=20, shot=5, query=15), 0)
        for name, pair in figures.items():
            task, metric = name.split("/")
            for shot, figure in zip((1, 5), pair, strict=True):
                test, threshold = EpisodeTest.of(task, 5, shot, 15, 5, 1000), 0.0
                if test.unknown and rejector.calibration == "validation":
                    threshold = evaluation.best_threshold(evaluation.predict(model, features["val"], test, 1))
                cell = number, str(Metric(task, test.way, shot, metric))
                measured[cell] = (
                    100 * evaluation.evaluate(model, features["test"], test, 0, threshold)[metric].mean().item()
                )
                expected[cell] = figure
    print({cell: (round(value, 1), expected[cell]) for cell, value in measured.items()})
    assert measured == pytest.approx(expected, abs=2)
