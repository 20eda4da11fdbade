"""The one model. A method is a choice of parts for its slots, never a subclass."""

import copy
import math
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Literal, Self, cast

import torch
from torch import Tensor, nn

from kshot_trainables.core import randomness
from kshot_trainables.core.episodes import Episodes, Inputs, Rows
from kshot_trainables.core.tracebacks import FaultyPart
from kshot_trainables.model import adaptation, catalogue, saved_state
from kshot_trainables.model.method import Method
from kshot_trainables.model.output_checks import require_shape
from kshot_trainables.model.outputs import Layout, LazyOutputs
from kshot_trainables.parts import (
    Autocast,
    Backbone,
    BackboneSettings,
    Dimensions,
    Part,
    PartSettings,
    ReadOut,
    vectors_of,
)
from kshot_trainables.weights import weight_files

Learned = Literal["joint", "fitted"]
Embed = Callable[[Tensor], Tensor]


class Model(nn.Module):
    """A method's parts, run in the order of their slots.

    An image's embedding is one row: its vector, then its maps or its pixels if the head reads them, then the vector of
    each part's branch. So every method is tested from one table, whatever it reads.

    Args:
        method: The settings of the parts.
        dimensions: The sizes of the data.
        seed: Decides the random weights that the parts start from.
        device: Where the model runs.
        pretrained: Weights for the backbone, from which the branches start too.
    """

    def __init__(
        self,
        method: Method,
        dimensions: Dimensions,
        seed: int,
        device: torch.device,
        pretrained: dict[str, Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.device = device
        self.autocast: Autocast = nullcontext  # for a head that runs the backbone. Whoever has a `Machine` sets it.
        self.image_shape = (dimensions.channels, dimensions.image_size, dimensions.image_size)
        self.reads = method.reads
        self.transductive = method.transductive
        self.uses_flips = method.backbone.uses_flips
        self.steps_without_a_loss: Counter[str] = Counter()  # by a part's type
        self.parts = nn.ModuleDict()
        self.branches = nn.ModuleDict()

        # The backbone keeps its maps large also while another head stands in for the one that will read them.
        dimensions = replace(dimensions, maps=dimensions.maps or method.large_maps, head=method.head.type)
        dimensions = self._add_backbone(method.backbone, dimensions, seed, pretrained)
        dimensions = replace(dimensions, maps=self.reads == "maps")
        for slot, kind, settings in self._after_the_backbone(method):
            with _seeded_for(slot, seed):
                self.parts[slot] = catalogue.lookup(kind, settings.type)(_for_building(settings), dimensions)
            if settings.branch_blocks:
                self.branches[slot] = _branch_of(self.backbone, settings.branch_blocks)
        self.augments = "augmenter" in self.parts

        self.widths = {"vector": dimensions.features}
        if self.reads == "maps":
            self.widths["maps"] = math.prod(dimensions.map_shape)
        elif self.reads == "images":
            self.widths["images"] = math.prod(self.image_shape)
        self.widths |= dict.fromkeys(self.branches, dimensions.features)
        self._layout = Layout(self.widths, self.image_shape)

        for part in self.own_parts().values():
            part.register_load_state_dict_pre_hook(partial(saved_state.make_room, device=device))  # type: ignore[no-untyped-call]
            for module in part.modules():
                randomness.take_over_generators(module)
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if method.backbone.fixed:
            self.backbone.requires_grad_(False)
        self.train()

    def _after_the_backbone(self, method: Method) -> list[tuple[str, str, PartSettings]]:
        """The slot, the kind and the settings of each other part."""
        found = []
        for kind, settings in method.parts()[1:]:
            slot = f"loss_{settings.type}".replace(".", "_") if kind == "loss" else kind
            found.append((slot, kind, settings))
        return found

    def _add_backbone(
        self, settings: BackboneSettings, dimensions: Dimensions, seed: int, pretrained: dict[str, Tensor] | None
    ) -> Dimensions:
        """Returns the dimensions with the sizes of the backbone's outputs."""
        with _seeded_for("backbone", 0 if settings.fixed else seed):
            backbone = build_backbone(settings, dimensions, has_weights=bool(pretrained))
            dimensions = _measure(backbone, dimensions)
            if pretrained:
                # After pre-training with another read-out, this one keeps the weights that it was built with.
                backbone.load_state_dict(_read_out_weights(backbone) | pretrained)
            else:
                backbone.load_pretrained()
        self.parts["backbone"] = backbone
        return dimensions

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
        """The length of an image's embedding."""
        return sum(self.widths.values())

    @property
    def thread_safe(self) -> bool:
        """Whether threads may embed with it at once. A user's backbone may draw random numbers, or keep its maps."""
        return not self.backbone.settings.user_classes

    def slots(self) -> dict[str, Part]:
        return {slot: part for slot, part in self.parts.items() if isinstance(part, Part)}

    def own_parts(self) -> dict[str, Part]:
        """The parts that run a user's code, by slot."""
        return {slot: part for slot, part in self.slots().items() if part.settings.user_classes}

    def weights(self, learned: Learned) -> dict[str, Tensor]:
        """A copy of the state of the parts that learn in one stage, named `slot.name`."""
        return {name: value.clone() for name, value in self._learning(learned).state_dict().items()}

    def load_weights(self, learned: Learned, weights: dict[str, Tensor]) -> None:
        """Restore what `weights` gave. Where nothing has learned, a part's constant buffers stay as they were built."""
        if weights:
            self._learning(learned).load_state_dict(weights)

    def _learning(self, learned: Learned) -> nn.ModuleDict:
        learning = nn.ModuleDict()
        for slot, part in self.slots().items():
            is_fixed = slot == "backbone" and part.settings.fixed
            if getattr(part.settings, learned) and not is_fixed:
                learning[slot] = part
        if learned == "joint":
            learning["branches"] = self.branches
        return learning

    def embed(self, images: Tensor) -> Tensor:
        """Float [B, C, H, W] from 0 to 1 -> [B, `width`]."""
        maps = self.backbone.activations(images)
        vectors = vectors_of(maps, self.backbone.pool, self.backbone.settings)
        features = self.widths["vector"]
        require_shape(_pooler(self.backbone), "pooled vectors", vectors, images=len(images), features=features)
        columns = [vectors]
        if self.reads == "maps":
            columns.append(maps[-1].permute(0, 2, 3, 1).flatten(1))
        elif self.reads == "images":
            columns.append(adaptation.as_columns(images))
        for branch in self.branches.values():
            *blocks, pool = cast(nn.ModuleList, branch)
            of_the_branch = maps[: -len(blocks)]
            for block in blocks:
                of_the_branch.append(block(of_the_branch[-1]))
            columns.append(vectors_of(of_the_branch, pool, self.backbone.settings))
        return torch.cat(columns, 1) if len(columns) > 1 else vectors

    def columns(self, embeddings: Tensor, name: str) -> Tensor:
        return self._layout.columns(embeddings, name)

    def vectors(self, embeddings: Rows) -> Rows:
        return replace(embeddings, values=self.columns(embeddings.values, "vector"))

    def forward(self, embeddings: Inputs) -> LazyOutputs:
        return LazyOutputs(self.slots(), self._layout, embeddings, self.autocast, augments=self.augments)

    def loss(self, embeddings: Inputs, truth: Episodes) -> Tensor:
        """The weighted sum of the parts' losses."""
        outputs = self(embeddings)
        terms = []
        for part in self.slots().values():
            weight = getattr(part.settings, "weight", 0)
            if not weight or type(part).loss is Part.loss:
                continue
            loss = outputs.loss_of(part, truth)
            if loss is None:
                self.steps_without_a_loss[part.settings.type] += 1
            else:
                terms.append(weight * loss)
        if not terms:
            silent = ", ".join(self.steps_without_a_loss)
            raise FaultyPart(f"{silent} gives a loss of None, and no other part gives one")
        return torch.stack(terms).sum()

    def training_loss(self, images: Tensor, episode: Episodes, embed: Embed) -> Tensor:
        """The loss of one training step.

        Args:
            images: Those of `episode.rows()`, augmented.
            episode: The step's episode.
            embed: `self.embed` in the study's precision.
        """
        return self.loss(episode.inputs(embed(images)), episode)


def build_backbone(settings: BackboneSettings, dimensions: Dimensions, *, has_weights: bool = False) -> Backbone:
    """A backbone with its read-out and random weights. One that `has_weights` from elsewhere needs no file of them."""
    usable = _for_building(settings, has_weights=has_weights)
    backbone = catalogue.lookup("backbone", settings.type)(usable, dimensions)
    if settings.read_out and not backbone.has_built_read_out:
        backbone.build_read_out(dimensions)
    return backbone


def _branch_of(backbone: Backbone, blocks: int) -> nn.ModuleList:
    """A copy of this many last blocks, and then of the pool."""
    return copy.deepcopy(nn.ModuleList([*list(backbone.blocks)[-blocks:], backbone.pool]))


def _read_out_weights(backbone: Backbone) -> dict[str, Tensor]:
    return {name: value for name, value in backbone.state_dict().items() if name.startswith("pool.")}


def _for_building(settings: PartSettings, *, has_weights: bool = False) -> PartSettings:
    if settings.user_classes:  # it could change a list in them, and other jobs have the same one
        settings = settings.model_copy(deep=True)
    return weight_files.for_this_node(settings, has_weights=has_weights)


def _seeded_for(slot: str, seed: int) -> AbstractContextManager[None]:
    """Each slot has a stream of its own. So within one seed, all methods start from the same backbone."""
    return randomness.seeded(randomness.stream("weights", slot, seed), torch.device("cpu"))


def _pooler(backbone: Backbone) -> Part:
    """The part to blame for the vectors."""
    layers = backbone.pool.children() if isinstance(backbone.pool, nn.Module) else ()  # a user's may be a function
    return next((layer for layer in layers if isinstance(layer, ReadOut)), backbone)


@torch.no_grad()
def _measure(backbone: Backbone, dimensions: Dimensions) -> Dimensions:
    maps = backbone.blank_maps(dimensions)
    require_shape(backbone, "maps", maps[-1], images=1, channels=None, height=None, width=None)
    vectors = vectors_of(maps, backbone.eval().pool, backbone.settings)
    require_shape(_pooler(backbone), "pooled vectors", vectors, images=1, features=None)
    backbone.train()
    _, channels, height, width = maps[-1].shape
    return replace(dimensions, features=vectors.shape[1], map_shape=(height, width, channels))
