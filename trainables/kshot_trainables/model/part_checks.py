"""Slips in a user's part that would give a wrong number: code that never runs, and weights that never learn."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from kshot_trainables.core import plugins, randomness
from kshot_trainables.core.settings import ConfigError
from kshot_trainables.core.tasks import Shape
from kshot_trainables.core.tracebacks import FaultyPart
from kshot_trainables.model import catalogue, probes, query_checks, saved_state
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Model
from kshot_trainables.model.pretraining import PretrainingModel
from kshot_trainables.parts import (
    Backbone,
    Dimensions,
    Head,
    LearnedSettings,
    Part,
    PartSettings,
    PretrainingLoss,
    Prototypes,
    ReadOut,
)

_KEYS = {"loss": ("losses",), "pre-training loss": ("train", "pretrain", "loss")}  # of a slot, unless it is its kind
_CPU = torch.device("cpu")
_PROBED_SHAPE = Shape(way=3, shot=2, query=2, unknown=1)


def writes(part: type[Part], function: str) -> bool:
    """Whether the user wrote this function, and did not inherit it from kshot or torch."""
    author = next((base for base in part.__mro__ if function in vars(base)), Part)
    return author.__module__.partition(".")[0] not in ("kshot_trainables", "torch")


def check_classes(method: Method) -> None:
    """What can be told from the parts' classes and settings alone."""
    for kind, settings in method.all_parts():
        problem = _problem(kind, settings) if plugins.is_own(settings.type) else None
        if problem:
            raise ConfigError(f"{settings.type} {problem}", *_KEYS.get(kind, (kind,)))
    read_out = method.backbone.read_out
    if read_out:
        problem = _forward_alone(catalogue.lookup("read-out", read_out.type))
        if problem:
            raise ConfigError(f"{read_out.type} {problem}", "backbone", "pool")
    if method.reads == "maps" and not method.head.joint and method.prototypes.joint and method.prototypes.learns:
        raise ConfigError(
            f"{method.prototypes.type} would learn on vectors, and be tested on the maps that {method.head.type} "
            "reads. Give it frozen: true.",
            "prototypes",
        )


def _forward_alone(part: type[Part]) -> str | None:
    """The problem, if any, with a class of which kshot calls only `forward`."""
    for function in ("loss", "fit"):
        if writes(part, function):
            return f"has a {function} that would never be called. Do all of its work in forward."
    return None


def _problem(kind: str, settings: PartSettings) -> str | None:
    """What is wrong with the class of a user's part, if anything."""
    part = catalogue.lookup(kind, settings.type)
    if kind == "pre-training loss":
        return _forward_alone(part)
    if settings.branch_blocks and kind == "head" and getattr(settings, "reads", None) == "images":
        return "reads images, and so is given no branch. Remove branch_blocks, and use episode.backbone."
    has_a_weight = settings.joint and hasattr(settings, "weight")
    if writes(part, "loss") and not (has_a_weight or settings.fitted):
        return "has a loss that would never be called. Add WeightedSettings to the bases of its Settings."
    if kind == "loss" and part.loss is Part.loss:
        return "would add nothing to the loss. Give it a function loss(self, outputs, truth)."
    if writes(part, "fit") and not (settings.fitted or isinstance(settings, LearnedSettings)):
        return "has a fit that would never be called. Add FittedSettings to the bases of its Settings."
    if settings.fitted and part.fit is Part.fit and not (hasattr(settings, "frozen") and part.loss is not Part.loss):
        return "is to be fitted, but says not how. Give it a fit(self, frozen), or a loss and LearnedSettings."
    if settings.branch_blocks and not settings.joint:
        return "has a branch, which learns only with the backbone. Add WeightedSettings to the bases of its Settings."
    return None


def check_model(method: Method, dimensions: Dimensions) -> None:
    """What can be told once the parts are built, before any training."""
    if not any(settings.user_classes for _, settings in method.all_parts()):
        return
    model = Model(method, dimensions, 0, _CPU)
    check_weights(model, method, dimensions)
    if not any(settings.fitted for _, settings in method.parts()):
        # Each test checks this again, with trained weights. Most cases show now, before any training is spent.
        query_checks.refuse_undeclared(model, _PROBED_SHAPE)


def check_weights(model: Model, method: Method, dimensions: Dimensions) -> None:
    """Refuse weights that would never learn or never be used, in a method's model and in its pre-training."""
    _check_parts(model, method)
    if method.train.pretrain and method.train.pretrain.loss.user_classes:
        _check_parts(PretrainingModel(method, dimensions, 0, _CPU), method)


def _check_parts(model: Model, method: Method) -> None:
    for part in model.own_parts().values():
        name = " or ".join(part.settings.user_classes)
        problem = _why_weights_never_learn(part, method)
        if problem:
            raise FaultyPart(f"{name} has weights that never learn{problem}")
        if writes(type(part), "fit") and not (part.settings.fitted or _has_weights(part)):
            raise FaultyPart(f"{name} has a fit that would never be called. Give it frozen: true")
        if isinstance(part, Backbone):
            _check_the_read_out(part, method)
            if writes(type(part), "forward"):
                _refuse_another_forward(part, model.image_shape)


def _check_the_read_out(backbone: Backbone, method: Method) -> None:
    settings = backbone.settings
    is_left_out = method.train.pretrain and method.train.pretrain.pool
    if is_left_out and isinstance(backbone.pool, nn.Module) and list(backbone.pool.parameters()):
        if not backbone.has_built_read_out:
            raise FaultyPart(
                f"{settings.type} has weights in its pool, which train.pretrain.pool would drop. Remove it"
            )
        if not method.train.episodes:
            raise FaultyPart(
                f"the read-out of {settings.type} has weights that never learn, since pre-training has another. Remove "
                "train.pretrain.pool, or add train.episodes"
            )
    if not settings.read_out:
        return
    read_outs = [layer for layer in backbone.modules() if isinstance(layer, ReadOut)]
    if not read_outs and settings.read_out.type != type(settings).model_fields["pool"].default:
        raise FaultyPart(f"{settings.type} replaces the read-out that pool names by its own. Remove one of the two")
    has_weights = any(list(read_out.parameters()) for read_out in read_outs)
    if has_weights and settings.fixed and not settings.checkpoint:
        raise FaultyPart(f"{settings.read_out.type} has weights that never learn, since the backbone is fixed")


def _has_weights(part: Part) -> bool:
    return any(weights.requires_grad for weights in part.parameters())


def _why_weights_never_learn(part: Part, method: Method) -> str | None:
    """The end of the message, or None if they all learn."""
    settings = part.settings
    is_fixed = isinstance(part, Backbone) and settings.fixed
    names = saved_state.unregistered(part)
    if names and not is_fixed:
        return f", in {', '.join(names)}. Hold them in an nn.Parameter, nn.ModuleList or nn.ModuleDict"
    if isinstance(part, Backbone | PretrainingLoss) or settings.fitted or not _has_weights(part):
        return None
    if not settings.joint:
        return ". Derive its Settings from LearnedSettings"
    if not method.trains:
        return " here. Set learns = True in its Settings"
    taught_by_the_head = isinstance(part, Head | Prototypes)
    if not taught_by_the_head and type(part).loss is Part.loss:
        return ", since it has no loss. Give it a function loss(self, outputs, truth)"
    return None


@torch.no_grad()
def _refuse_another_forward(backbone: Backbone, image_shape: tuple[int, int, int]) -> None:
    """In both modes, since dropout does nothing in a test, and neither does a new BatchNorm."""
    for training in (False, True):
        vectors = []
        for forward in (Backbone.forward, type(backbone).forward):
            with randomness.seeded(0, _CPU):
                vectors.append(forward(copy.deepcopy(backbone).train(training), torch.rand(4, *image_shape)))
        if not probes.same(*vectors):
            raise FaultyPart(
                f"{backbone.settings.type} has a forward that would never be called, and that gives other features "
                "than its blocks and pool do. Move its steps into self.blocks and self.pool, or into activations"
            )


@contextmanager
def refusing_an_unused_loss(part: Part) -> Iterator[None]:
    """Around the `fit` of a part that is never there while the backbone trains, so only its fit can call its loss."""
    if not writes(type(part), "loss") or isinstance(part.settings, LearnedSettings) or part.settings.joint:
        yield
        return
    loss = part.loss
    called = False

    def counted(*arguments: Any, **named: Any) -> Tensor | None:
        nonlocal called
        called = True
        return loss(*arguments, **named)

    vars(part)["loss"] = counted
    try:
        yield
    finally:
        del vars(part)["loss"]
    if not called:
        raise FaultyPart(
            f"{part.settings.type} has a loss that its fit never calls. To train with the backbone, add "
            "WeightedSettings to the bases of its Settings"
        )
