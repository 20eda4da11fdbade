"""Small jobs and data that several test files share."""

import torch

from kshot_trainables.catalogue import CATALOGUE, settings_of
from kshot_trainables.data import cache
from kshot_trainables.data.glyphs import Glyphs
from kshot_trainables.episodes import Rows
from kshot_trainables.hardware import Machine
from kshot_trainables.job import Job
from kshot_trainables.method import Method
from kshot_trainables.tasks import Test
from kshot_trainables.trial import run_trial

CPU = torch.device("cpu")
PARTS = [(kind, name) for kind, names in CATALOGUE.items() if kind != "data set" for name in names]
TRAIN = {"episodes": 8, "way": 3, "shot": 2, "query": 2, "validation": {"episodes": 10, "query": 2}}
GLYPHS = Glyphs(type="glyphs", image_size=16, per_class=6, distortion=0.3)


def method_with(kind, name, **settings):
    """Small enough to be quick."""
    fields = settings_of(kind, name).model_fields
    quick = {"frozen": {"episodes": 100}} if "svm_images" in fields else {}
    if kind == "augmenter":
        quick = {"n_aug": 6, "frozen": {"episodes": 20}} | ({"regressor": {"episodes": 20}} if "tree" in fields else {})
    part = {"type": name, **quick, **settings}
    return {"losses": [part]} if kind == "loss" else {kind: part}


def glyph_data(stages):
    contents = GLYPHS.scan()
    for split in contents.with_union.values():
        if not cache.holds(stages, split.fingerprint):
            cache.store(stages, split)
    return cache.Data.of(contents)


def job(data, method=None, train=None, shot=1, **changes):
    method = Method.model_validate((method or {}) | {"train": TRAIN | (train or {})}).on(24, 6)
    tasks = [task for task in ("closed_set", "one_class", "open_set") if not method.cannot(task, shot)]
    tests = tuple(Test.of(task, 3, shot, 3, 2, 30) for task in tasks)
    machine = Machine(device="cpu", precision="float32")
    return Job(
        **{"method": method, "data": data, "machine": machine, "seed": 0, "split": "test", "tests": tests} | changes
    )


def result_of(job, stages):
    *_, result = run_trial(job, stages)
    return result


def awaken(model):
    """RelationNet's last layer starts at zero, and any test of a constant would pass."""
    if model.parts["head"].settings.type == "relation":
        torch.nn.init.normal_(model.parts["head"].rest[-1].weight, generator=torch.Generator().manual_seed(0))
    return model


def clusters(classes, per_class=8, features=64, seed=0):
    """Features that are easy to classify."""
    generator = torch.Generator().manual_seed(seed)
    means = torch.randn(classes, 1, features, generator=generator)
    values = means + 0.3 * torch.randn(classes, per_class, features, generator=generator)
    return Rows(values.flatten(0, 1).relu(), torch.full((classes,), per_class))
