"""A stored output for each version of each part and each piece of shared code.

Cache keys hold these versions. A change of numbers under an unchanged version would reuse stale results, so it fails
`test_reference.py`. Raise the version, then run `python -m tests.trainables.reference`, which records outputs for new
versions and never rewrites an old one's.
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from kshot_trainables import metrics
from kshot_trainables.core import episodes, optimisation, randomness, transforms
from kshot_trainables.core.noise import corrupt
from kshot_trainables.core.tasks import Noise, ProtocolTest, Shape, Test
from kshot_trainables.data.base import images
from kshot_trainables.evaluation import embedding, episodic, protocols
from kshot_trainables.model import catalogue
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Model
from kshot_trainables.model.pretraining import PretrainingModel
from kshot_trainables.parts import Dimensions
from kshot_trainables.tasks import OneClass, OpenSet, imbalance
from kshot_trainables.tasks.variable_shape import VariableShape
from kshot_trainables.training import fitting, trainer
from tests import imagenet, layouts
from tests.trainables import cases

FILE = Path(__file__).with_suffix(".json")
SHAPE = Shape(way=3, shot=2, query=2)


def _noise(*shape):
    return torch.from_numpy(np.random.RandomState(0).rand(*shape)).float()


def _model(settings):
    return Model(Method.model_validate(settings), Dimensions(3, 16, 6), 0, cases.CPU)


def _features(width=64):
    return episodes.Rows(_noise(48, width), torch.full((6,), 8))


def _part(kind, name):
    frozen = {"frozen": {"episodes": 3, "optimizer": "sgd"}} if name in ("clear", "model_regression") else {}
    if kind == "augmenter":
        frozen = {"frozen": {"episodes": 3, "optimizer": "sgd", "lr": 0.1, "way": 3, "shot": 2, "query": 2}}
        frozen |= {"regressor": {"episodes": 3, "optimizer": "sgd"}, "superclasses": 2} if "class" in name else {}
    model = cases.awaken(_model(cases.method_with(kind, name, **frozen)))
    if kind == "backbone":
        with randomness.seeded(0, cases.CPU):
            return [model.backbone.train()(_noise(6, 3, 16, 16)), model.backbone.eval()(_noise(6, 3, 16, 16))]
    width = sum(model.widths.values())
    fitting.fit(model, _features(width), _features(width), SHAPE, 0)
    labels = torch.tensor([[0, 1, 2, -1 if name == "open_set_entropy" else 0]])
    truth = episodes.Episodes(None, None, None, labels, torch.tensor([[4, 0, 2]]), torch.tensor([[4, 0, 2, 4]]))
    rows = _noise(1, 10, width)
    if model.reads == "images":  # steps on the support would magnify each processor's own rounding
        model.double()
        rows = 255 * rows.double()
    support, query = rows.split([6, 4], 1)
    inputs = episodes.Inputs(support.view(1, 3, 2, width), torch.ones(1, 3, 2, dtype=torch.bool), query)
    if name == "openmax":  # two shots are equally far from their mean
        inputs = episodes.Inputs(
            _noise(1, 3, 4, width), torch.ones(1, 3, 4, dtype=torch.bool), _noise(1, 16, width)[:, 12:]
        )
    outputs, part = model(inputs), model.slots()[f"loss_{name}" if kind == "loss" else kind]
    is_apart = part.settings.fitted or (kind == "head" and not part.settings.joint)
    loss = part.loss(outputs, truth) if is_apart else model.loss(inputs, truth)
    return [outputs.logits, torch.zeros(1) if loss is None else loss, *(outputs.verdict if kind == "rejector" else ())]


def _read_out(name):
    return [_model({"backbone": {"type": "conv64", "pool": name}}).backbone.pool(_noise(2, 4, 3, 3))]


def _pretraining_loss(name):
    method = Method.model_validate({"train": {"pretrain": {"loss": name}}})
    model = PretrainingModel(method, Dimensions(3, 16, 6), 0, cases.CPU)
    batch = episodes.BatchSampler(torch.full((6,), 8), 8, 0).draw(0, 1)
    return [model.training_loss(_noise(8, 3, 16, 16), batch, model.embed)]


def _episodes():
    return list(
        vars(episodes.Sampler(torch.arange(6, 12), SHAPE.model_copy(update={"unknown": 2}), 7).draw(3, 5)).values()
    )


def _augmentation():
    pixels = transforms.to_unit((255 * _noise(4, 8, 8, 3)).byte())
    return [
        transforms.augment(
            pixels, transforms.Augmentation(crop=0.5, flip=True, jitter=0.4), transforms.chances(4, 7, cases.CPU)
        )
    ]


def _optimisation():
    outputs = []
    for settings in ({}, {"optimizer": "sgd", "schedule": {"type": "step", "every": 2}}):
        weight = torch.nn.Parameter(_noise(3))
        settings = optimisation.Optimisation(episodes=5, lr=0.1, weight_decay=0.1, **settings)
        sampler = episodes.Sampler(torch.full((6,), 8), SHAPE, 0)
        loop = optimisation.Loop(torch.nn.ParameterList([weight]), settings, 5, sampler)
        loop.run(0, 5, lambda _, seed, w=weight: (w - seed % 7).square().sum())
        outputs.append(weight)
    return outputs


def _fitting():
    cph = {"type": "cph", "frozen": {"episodes": 3, "optimizer": "sgd", "lr": 1}}
    model = _model({"prototypes": cph, "rejector": {"type": "ocml", "frozen": {"episodes": 2}}})
    fitting.fit(model, _features(), _features(), SHAPE, 0)
    return list(model.weights("fitted").values())


def _embedding():
    pixels = episodes.Rows((255 * _noise(4, 16, 16, 3)).byte(), torch.tensor([4]))
    return [embedding.embed(_model({}), pixels, cases.Machine(device="cpu", precision="float32")).values]


def _evaluation():
    model, test = _model({"rejector": "threshold"}), Test.of("open_set", 3, 2, 2, 2, 4)
    scores = episodic.predict(model, _features(), test, 7)
    noisy = [corrupt(_noise(2, 3, 8, 8), Noise(sigma=1, patch=patch), torch.arange(2)) for patch in (None, 3)]
    return [*scores, torch.tensor(episodic.best_threshold(scores)), *noisy]


def _metrics():
    labels, known = (torch.arange(24) % 3 - 1).view(2, 12), (4 * _noise(12, 2).T.contiguous()).floor()
    logits = torch.nn.functional.one_hot((known > 2).long()).float()
    predictions = metrics.Predictions(logits, labels, known, known > 1)
    in_order = [sorted(task.metrics, key=lambda metric: metric.name) for task in (OneClass, OpenSet)]
    return [metric.compute(predictions) for of_a_task in in_order for metric in of_a_task]


def _training():
    """A whole job, so it also covers the seeds and calibration that `stages` chooses."""
    outputs = []
    with tempfile.TemporaryDirectory() as folder:
        for calibration in ("validation", "training"):
            method = {"rejector": {"type": "threshold", "calibration": calibration}}
            job = cases.job(cases.glyph_data(Path(folder)), method, {"episodes": 4, "optimizer": "sgd", "lr": 1e-4})
            result = cases.result_of(job, Path(folder))
            outputs += [torch.tensor(list(result.metrics.values())), *map(torch.tensor, result.curves.values())]
        pretrained = {"episodes": 2, "optimizer": "sgd", "lr": 1e-4, "classes": "train+val"}
        pretrained["pretrain"] = {"epochs": 0.1, "batch": 16, "optimizer": "sgd", "lr": 0.01}
        result = cases.result_of(cases.job(cases.glyph_data(Path(folder)), None, pretrained), Path(folder))
        outputs.append(torch.tensor(result.curves["loss"]))
    return outputs


def _cifar(root, data):
    return layouts.class_lists(layouts.cifar_python(root, data), data)


# Each reader gets the layout that only it reads.
_WRITERS = {
    "folder": layouts.files,
    "mini_imagenet": layouts.ren,
    "tiered_imagenet": layouts.tiered,
    "cifar_fs": _cifar,
    "cub": layouts.cub,
    "omniglot": layouts.omniglot,
    "imagenet_fewshot": lambda root, _: imagenet.write_fewshot(root),
    "imagenet_lt": lambda root, _: imagenet.write_long_tail(root),
    "features": lambda root, _: imagenet.write_features(root / "f.npz"),
}
_SETTINGS = {"glyphs": {"per_class": 2}, "cub": {"crop": "boxes"}}


def _data_set(name):
    with tempfile.TemporaryDirectory() as folder:
        settings = _SETTINGS.get(name, {}) | ({} if name == "features" else {"image_size": 12})
        if name in _WRITERS:
            settings["path"] = _WRITERS[name](Path(folder), layouts.sample())
        splits = catalogue.lookup("data set", name)(type=name, **settings).read().splits
        pixels = [np.zeros((sum(s.counts), *s.library.shape), s.library.dtype) for s in map(splits.get, layouts.SPLITS)]
        for split, into in zip(layouts.SPLITS, pixels, strict=True):
            splits[split].decode(into)
    return [torch.from_numpy(each) / 255 for each in pixels]


def _protocols():
    space = protocols.LabelSpace(_features(), (1, 4), episodes.Rows(_noise(40, 64), torch.full((8,), 5)), _features())
    test = ProtocolTest(task="low_shot", shot=2, draws=2, examples=3)
    values = protocols.evaluate(_model({}), space, test, 7)
    return [
        *values.values(),
        *(tensor for each in space.supports(test, 7) for tensor in (each.support.clone(), each.origin.seeds % 997)),
    ]


def _imbalanced():
    test = Test(task="closed_set", way=3, shot=2, query=4, episodes=5, imbalance=1)
    return list(vars(imbalance.draw(test, torch.arange(8, 16), 7, 0, 5)).values())


def _variable_shape():
    test = Test(task="variable_shape", way=5, shot=1, query=1, episodes=4, varies=True)
    return list(vars(VariableShape().draw(test, torch.arange(8, 20), 7, 3, 4)).values())


SHARED = {
    episodes: _episodes,
    imbalance: _imbalanced,
    transforms: _augmentation,
    optimisation: _optimisation,
    fitting: _fitting,
    embedding: _embedding,
    episodic: _evaluation,
    metrics: _metrics,
    protocols: _protocols,
    trainer: _training,
    images: partial(_data_set, "folder"),
}
_BY_KIND = {"data set": _data_set, "read-out": _read_out, "pre-training loss": _pretraining_loss}
CASES = {f"{module.__name__.rpartition('.')[2]} v{module.VERSION}": case for module, case in SHARED.items()} | {
    f"{kind} {name} v{catalogue.lookup(kind, name).version}": partial(_BY_KIND.get(kind, partial(_part, kind)), name)
    for kind, names in catalogue.CATALOGUE.items()
    for name in names
}
CASES[f"task variable_shape v{VariableShape.version}"] = _variable_shape


def output(name):
    """Three weighted means of each tensor, which between them notice scale, order and sign."""
    numbers = []
    for tensor in CASES[name]():
        values = tensor.detach().double().flatten()
        weights = _noise(len(values)).double()
        numbers += [values.mean(), values.square().mean().sqrt(), (values * weights).mean()]
    return [float(f"{number:.7g}") for number in numbers]


if __name__ == "__main__":
    stored = json.loads(FILE.read_text()) if FILE.exists() else {}
    lines = [f" {json.dumps(name)}: {json.dumps(stored.get(name) or output(name))}" for name in CASES]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
