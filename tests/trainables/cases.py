"""Small jobs and data that several test files share."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from kshot_trainables.contract import clusters as clusters
from kshot_trainables.core.hardware import Machine
from kshot_trainables.core.tasks import Test
from kshot_trainables.data import cache
from kshot_trainables.data.glyphs import Glyphs
from kshot_trainables.model.catalogue import CATALOGUE, settings_of
from kshot_trainables.model.method import Method
from kshot_trainables.pipeline.job import Job
from kshot_trainables.pipeline.trial import run_trial

CPU = torch.device("cpu")
# The entries of a method's own slots. Read-outs and pre-training losses lie deeper, and have tests of their own.
KINDS = ("backbone", "augmenter", "prototypes", "head", "rejector", "loss")
PARTS = [(kind, name) for kind in KINDS for name in CATALOGUE[kind]]
TRAIN = {"episodes": 8, "way": 3, "shot": 2, "query": 2, "validation": {"episodes": 10, "query": 2}}
GLYPHS = Glyphs(type="glyphs", image_size=16, per_class=6, distortion=0.3)
# The fast recipe's settings, for six steps on those glyphs.
FAST_BACKBONE = {"type": "conv64", "pool": {"type": "second_order", "blocks": 2, "group": 8}, "average_flips": True}
FAST_PRETRAINING = {
    "loss": {"type": "cross_entropy", "hidden": 16, "turned": 0.25},
    "pool": "mean",
    "epochs": 0.5,
    "batch": 36,
    "optimizer": "muon",
    "lr": 0.05,
    "adamw_lr": 0.01,
    "schedule": {"type": "linear", "warmup": 0.4},
    "augment": {"crop": 0.6, "flip": True, "jitter": 0.1},
    "validation": {"count": 3, "episodes": 10},
}
_FEW_STEPS = {"maml": {"steps": 2, "test_steps": 2}, "finetune": {"steps": 2}, "tim": {"steps": 20}}


def method_with(kind, name, **settings):
    """Small enough to be quick."""
    fields = settings_of(kind, name).model_fields
    quick = {"frozen": {"episodes": 100}} if "svm_images" in fields else {}
    if kind == "augmenter":
        quick = {"n_aug": 6, "frozen": {"episodes": 20}} | ({"regressor": {"episodes": 20}} if "tree" in fields else {})
    quick = tiny_timm() if name == "timm" else quick
    part = {"type": name, **quick, **_FEW_STEPS.get(name, {}), **settings}
    if kind == "loss":
        return {"losses": [part]}
    needed_head = getattr(settings_of(kind, name), "needs_head", None)
    return {kind: part} | ({"head": needed_head} if needed_head else {})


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
    """The last layers of RelationNet and of FEAT's attention start at zero, and any test of a constant would pass."""
    if model.parts["head"].settings.type == "feat":
        weights = model.parts["head"].attention.output.weight
        torch.nn.init.normal_(weights, std=0.1, generator=torch.Generator().manual_seed(0))
    if model.parts["head"].settings.type == "relation":
        torch.nn.init.normal_(model.parts["head"].rest[-1].weight, generator=torch.Generator().manual_seed(0))
    return model


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="kshot-tests-")


@functools.cache
def tiny_weights(model="test_resnet", seed=0):
    """A file of weights for one of timm's smallest networks. They are random, whatever timm's own initialisation."""
    import timm

    chance, state = np.random.RandomState(seed), timm.create_model(model).state_dict()
    for name, value in sorted(state.items()):
        if value.ndim > 1:
            value.copy_(torch.from_numpy(chance.normal(0, value[0].numel() ** -0.5, value.shape)))
        elif value.ndim:
            value.fill_(name.endswith(("weight", "running_var")))
    save_file(state, path := Path(_scratch().name, f"{model}-{seed}.safetensors"))
    return str(path)


def tiny_timm(**settings):
    return {"type": "timm", "model": "test_resnet", "weights": tiny_weights(), "size": 32} | settings
