"""The one model. A method is a choice of parts for its slots, never a subclass."""

import math
from dataclasses import replace
from functools import cached_property
from typing import Literal, Self

import torch
from torch import Tensor, nn

from kshot_trainables import catalogue, randomness
from kshot_trainables.episodes import Episodes, Inputs, Rows
from kshot_trainables.method import Method
from kshot_trainables.parts import Backbone, Dimensions, Part, Verdict

Learned = Literal["joint", "fitted"]


class Model(nn.Module):
    """An image's embedding is one row: its vector, then its maps if the head reads them, then each part's branch."""

    def __init__(
        self,
        method: Method,
        dimensions: Dimensions,
        seed: int,
        device: torch.device,
        pretrained: dict[str, Tensor] | None = None,
    ) -> None:
        """`pretrained` holds weights for the backbone, from which the branches start too."""
        super().__init__()
        self.parts, self.branches = nn.ModuleDict(), nn.ModuleDict()
        dimensions = replace(dimensions, maps=dimensions.maps or method.head.reads_maps, head=method.head.type)
        for kind, settings in method.parts():
            slot = f"loss_{settings.type}".replace(".", "_") if kind == "loss" else kind
            # A seed for each slot: within one seed, all methods start from the same backbone.
            start = 0 if kind == "backbone" and method.backbone.fixed else seed
            with randomness.seeded(randomness.stream("weights", slot, start), torch.device("cpu")):
                part = self.parts[slot] = catalogue.lookup(kind, settings.type)(settings, dimensions)
            _refuse_idle_weights(part, method)
            if isinstance(part, Backbone):
                dimensions = _measure(part, dimensions)
                if pretrained:
                    part.load_state_dict(pretrained)
                else:
                    part.load_pretrained()
            elif settings.branch_blocks:
                self.branches[slot] = self.backbone.tail(settings.branch_blocks)
        widths = {"vector": dimensions.features} | (
            {"maps": math.prod(dimensions.map_shape)} if dimensions.maps else {}
        )
        self.widths = widths | dict.fromkeys(self.branches, dimensions.features)
        self.augments = "augmenter" in self.parts
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if method.backbone.fixed:
            self.backbone.requires_grad_(False)
        self.train()

    def train(self, mode: bool = True) -> Self:
        """A fixed backbone keeps its running statistics too."""
        super().train(mode)
        self.backbone.train(mode and not self.backbone.settings.fixed)
        return self

    @property
    def backbone(self) -> Backbone:
        return self.parts["backbone"]  # type: ignore[return-value]

    @property
    def width(self) -> int:
        return sum(self.widths.values())

    def slots(self) -> dict[str, Part]:
        return {slot: part for slot, part in self.parts.items() if isinstance(part, Part)}

    def weights(self, learned: Learned) -> dict[str, Tensor]:
        """A copy of the state of the parts that learn in one stage, named `slot.name`."""
        return {name: value.clone() for name, value in self._learning(learned).state_dict().items()}

    def load_weights(self, learned: Learned, weights: dict[str, Tensor]) -> None:
        self._learning(learned).load_state_dict(weights)

    def _learning(self, learned: Learned) -> nn.ModuleDict:
        parts: dict[str, nn.Module] = {slot: p for slot, p in self.slots().items() if getattr(p.settings, learned)}
        if self.backbone.settings.fixed:
            parts.pop("backbone", None)
        return nn.ModuleDict(parts | ({"branches": self.branches} if learned == "joint" else {}))

    def embed(self, images: Tensor) -> Tensor:
        """Float [B, C, H, W] in [0, 1] -> [B, `width`]."""
        maps = self.backbone.activations(images)
        columns = [self.backbone.pool(maps[-1])]
        columns += [maps[-1].permute(0, 2, 3, 1).flatten(1)] if "maps" in self.widths else []
        columns += [
            branch(maps[-1 - self.slots()[slot].settings.branch_blocks]) for slot, branch in self.branches.items()
        ]
        return torch.cat(columns, 1) if len(columns) > 1 else columns[0]

    def columns(self, embeddings: Tensor, name: str) -> Tensor:
        return embeddings.split(list(self.widths.values()), -1)[list(self.widths).index(name)]

    def vectors(self, embeddings: Rows) -> Rows:
        return replace(embeddings, values=self.columns(embeddings.values, "vector"))

    def forward(self, embeddings: Inputs) -> "LazyOutputs":
        return LazyOutputs(self, embeddings)

    def loss(self, embeddings: Inputs, truth: Episodes) -> Tensor:
        outputs, terms = self(embeddings), []
        for part in self.slots().values():
            if (weight := getattr(part.settings, "weight", 0)) and (loss := part.loss(outputs, truth)) is not None:
                terms.append(weight * loss)
        return torch.stack(terms).sum()


def _refuse_idle_weights(part: Part, method: Method) -> None:
    settings = part.settings
    if isinstance(part, Backbone) or settings.fitted or not [*part.parameters()]:
        return
    if not settings.joint:
        raise TypeError(f"{settings.type} has weights that never learn. Derive its Settings from LearnedSettings")
    if not method.trains:
        raise TypeError(f"{settings.type} has weights that never learn here. Set learns = True in its Settings")


@torch.no_grad()
def _measure(backbone: Backbone, dimensions: Dimensions) -> Dimensions:
    blank = torch.zeros(1, dimensions.channels, dimensions.image_size, dimensions.image_size)
    maps = backbone.eval().activations(blank)[-1]
    backbone.train()
    _, channels, height, width = maps.shape
    return replace(dimensions, features=backbone.pool(maps).shape[1], map_shape=(height, width, channels))


class LazyOutputs:
    """Runs each slot when its output is first read, so a task or a loss pays only for what it uses."""

    def __init__(self, model: Model, embeddings: Inputs) -> None:
        self.model, self.embeddings = model, embeddings

    def _columns(self, name: str) -> Inputs:
        if len(self.model.widths) == 1:
            return self.embeddings
        return self.embeddings.map(lambda values: self.model.columns(values, name))

    @cached_property
    def real(self) -> Inputs:
        return self._columns("vector")

    @cached_property
    def inputs(self) -> Inputs:
        return self.model.parts["augmenter"](self.real) if self.model.augments else self.real

    @cached_property
    def compared(self) -> Inputs:
        return self._columns("maps") if "maps" in self.model.widths else self.inputs

    def branch(self, part: Part) -> Inputs:
        return self._columns(next(slot for slot in self.model.branches if self.model.parts[slot] is part))

    @cached_property
    def prototypes(self) -> Tensor:
        return self.model.parts["prototypes"](self.compared)

    @cached_property
    def logits(self) -> Tensor:
        return self.model.parts["head"](self)

    @cached_property
    def verdict(self) -> Verdict:
        rejector, outputs = self.model.slots()["rejector"], self
        if self.model.augments and not rejector.settings.reads_generated:
            outputs = LazyOutputs(self.model, self.embeddings)
            outputs.inputs, outputs.logits = self.real, self.logits
        return rejector(outputs)
