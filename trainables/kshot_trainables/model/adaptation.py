"""Running a head that reads images: one episode at a time, on copies of the head and of the backbone.

Whatever the head does to the copies ends with the episode. In training, only gradients and the head's own buffers
come back. A head that adapts the copied weights in place thus gets MAML's first-order gradient, and one that computes
adapted weights from them, with `create_graph`, gets the exact one.
"""

import copy
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from kshot_trainables.core import randomness
from kshot_trainables.core.episodes import Inputs
from kshot_trainables.core.tracebacks import FaultyPart
from kshot_trainables.model.output_checks import reaches, require_shape
from kshot_trainables.parts import Autocast, Backbone, ImageEpisode, Part

P = TypeVar("P", bound=Part)

# An embedding holds pixels from 0 to 255, since bf16 keeps those whole numbers exactly.
WHITE = 255


def as_columns(images: Tensor) -> Tensor:
    """Float [B, C, H, W] from 0 to 1 -> [B, H × W × C], as an embedding holds them."""
    return images.permute(0, 2, 3, 1).flatten(1) * WHITE


def _as_images(columns: Tensor, image_shape: tuple[int, int, int]) -> Tensor:
    channels, height, width = image_shape
    return (columns.detach() / WHITE).view(-1, height, width, channels).permute(0, 3, 1, 2)


def logits(
    head: Part, backbone: Backbone, pixels: Inputs, image_shape: tuple[int, int, int], autocast: Autocast
) -> Tensor:
    """The head's logits [E, Q, N] for episodes whose rows are `as_columns` of their images."""
    of_each_episode = []
    for support, mask, query in zip(pixels.support, pixels.mask, pixels.query, strict=True):
        episode = ImageEpisode(
            support=_as_images(support[mask], image_shape),
            labels=mask.nonzero()[:, 0],
            query=_as_images(query, image_shape),
            way=len(mask),
            backbone=_copy(backbone).eval(),
            autocast=autocast,
        )
        of_each_episode.append(_run(head, backbone, episode))
    return torch.stack(of_each_episode)


def _run(head: Part, backbone: Backbone, episode: ImageEpisode) -> Tensor:
    head_copy = _copy(head)
    # The pairs are made first, since the head may add or replace layers.
    head_pairs = _learning_pairs(head, head_copy)
    backbone_pairs = _learning_pairs(backbone, episode.backbone)
    layer_pairs = list(zip(head.modules(), head_copy.modules(), strict=True))
    with torch.enable_grad():
        found = head_copy(episode)
    require_shape(head, "logits", found, queries=len(episode.query), classes=episode.way)
    if not torch.is_grad_enabled():
        return found.detach()

    if head.training:
        must_learn = backbone_pairs or head_pairs
        if must_learn and not reaches(found, [copied for _, copied in must_learn]):
            raise FaultyPart(
                f"{head.settings.type} gives logits with no gradient for the weights that it was given, so training "
                "would teach them nothing. Use episode.backbone itself, which is a copy already. For a head that only "
                "adapts in tests, derive its Settings from HeadSettings alone"
            )
        for layer, copied_layer in layer_pairs:
            layer._buffers.update(copied_layer._buffers)
    # Only now, so that the gradients of the head's own steps on the support stay with the copies.
    for original, copied in head_pairs + backbone_pairs:
        if copied.requires_grad:
            copied.register_hook(partial(_pass_on, original))
    return found


def _pass_on(original: Tensor, gradient: Tensor) -> None:
    torch.autograd.backward(original, gradient)


def _learning_pairs(part: Part, copied: Part) -> list[tuple[Tensor, Tensor]]:
    """Each weight that is being trained, with its copy."""
    pairs = zip(part.parameters(), copied.parameters(), strict=True)
    return [(original, its_copy) for original, its_copy in pairs if original.requires_grad]


def _copy(part: P) -> P:
    """A copy whose weights all take gradients."""
    stand_ins: dict[int, Any] = {id(part.settings): part.settings}
    for layer in part.modules():
        for value in vars(layer).values():
            if isinstance(value, randomness.GENERATORS):  # a copy would draw the same numbers in every episode
                stand_ins[id(value)] = value
            elif isinstance(value, Tensor) and not value.is_leaf:  # an output that the layer kept cannot be copied
                stand_ins[id(value)] = value.detach().clone()
    copied = copy.deepcopy(part, stand_ins)
    for weights in copied.parameters():
        weights.requires_grad_(weights.is_floating_point())
    return copied
