"""The model that pre-training trains: a method's backbone, and the loss that `train.pretrain.loss` names."""

from dataclasses import replace

import torch
from torch import Tensor

from kshot_trainables.core import randomness
from kshot_trainables.core.episodes import Episodes
from kshot_trainables.core.settings import ConfigError, one_line
from kshot_trainables.core.tracebacks import FaultyPart
from kshot_trainables.model.method import Method
from kshot_trainables.model.model import Embed, Model, build_backbone
from kshot_trainables.model.output_checks import one_number, reaches
from kshot_trainables.parts import Dimensions, ImageBatch, Part, PartSettings

# A slot's name seeds its weights. With this one, cross-entropy starts as the extra loss `global_classifier` does.
_SLOT = "loss_global_classifier"
_OF_THE_LOSS = "pre-training loss."  # no layer of a backbone has such a name
_LEAST_SHARE_OF_THE_SIDE = 2 / 3  # for the largest training images; a network does not know things at twice their size


class PretrainingModel(Model):
    """It has none of the method's other parts, so all methods with one backbone share its training.

    Plain ProtoNet is there for validation alone.
    """

    def __init__(self, method: Method, dimensions: Dimensions, seed: int, device: torch.device) -> None:
        dimensions = replace(dimensions, maps=dimensions.maps or method.large_maps)
        super().__init__(method.in_pretraining(), dimensions, seed, device)

    def _after_the_backbone(self, method: Method) -> list[tuple[str, str, PartSettings]]:
        assert method.train.pretrain
        return [*super()._after_the_backbone(method), (_SLOT, "pre-training loss", method.train.pretrain.loss)]

    @property
    def loss_part(self) -> Part:
        return self.slots()[_SLOT]

    def stored(self) -> dict[str, Tensor]:
        """The backbone's weights, and a built-in loss's, which a student may need."""
        weights = self.backbone.state_dict()
        if not self.loss_part.settings.user_classes:
            weights |= self.loss_part.state_dict(prefix=_OF_THE_LOSS)
        return weights

    def restore(self, stored: dict[str, Tensor]) -> None:
        of_the_backbone = backbone_weights(stored)
        self.backbone.load_state_dict(of_the_backbone)
        others = {name: value for name, value in stored.items() if name not in of_the_backbone}
        self.loss_part.load_state_dict({name.removeprefix(_OF_THE_LOSS): value for name, value in others.items()})

    def training_loss(self, images: Tensor, episode: Episodes, embed: Embed) -> Tensor:
        """The episode is a plain batch: it has queries, and no support."""
        part = self.loss_part
        batch = ImageBatch(images, episode.query_classes[0].clone(), lambda some: embed(some).float(), self.backbone)
        loss = one_number(part, part(batch))
        if part.settings.user_classes and torch.is_grad_enabled() and not reaches(loss, self.backbone.parameters()):
            raise FaultyPart(
                f"{part.settings.type} gives a loss that has no gradient for the backbone, and so teaches it nothing. "
                "Compute it from batch.embed(images), without item(), detach(), argmax or NumPy"
            )
        return loss


def backbone_weights(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    """Of what `PretrainingModel.stored` gives."""
    return {name: value for name, value in stored.items() if not name.startswith(_OF_THE_LOSS)}


def check_sizes(method: Method, dimensions: Dimensions) -> None:
    """Refuse `train.pretrain.sizes` that the images or the backbone cannot have."""
    if not (method.train.pretrain and method.train.pretrain.sizes):
        return
    sizes = method.train.pretrain.sizes
    settings = method.in_pretraining().backbone
    keys = ("train", "pretrain", "sizes")
    if max(sizes) > dimensions.image_size:
        message = f"the images have only {dimensions.image_size} pixels a side. Use no more, or remove this."
        raise ConfigError(message, *keys)
    if max(sizes) < _LEAST_SHARE_OF_THE_SIDE * dimensions.image_size:
        message = f"tests have {dimensions.image_size} pixels a side, far more than training would. End with that size."
        raise ConfigError(message, *keys)
    if min(sizes) < settings.smallest_image:
        raise ConfigError(f"{settings.type} takes at least {settings.smallest_image} pixels. Use no fewer.", *keys)
    sides = {*sizes, dimensions.image_size}
    if len({settings.side(side) for side in sides}) < len(sides):
        raise ConfigError(f"{settings.type} resizes every image to its own size. Remove this.", *keys)
    with randomness.seeded(0, torch.device("cpu")), torch.no_grad():
        backbone = build_backbone(settings, dimensions).eval()
        try:
            lengths = {backbone(torch.zeros(1, dimensions.channels, side, side)).shape[1] for side in sides}
        except RuntimeError as error:
            message = f"{settings.type} cannot take all of these sizes ({one_line(error)[:120]}). Remove this."
            raise ConfigError(message, *keys) from error
    if len(lengths) > 1:
        message = "the backbone's vectors would change in length with the images. Add pool: mean beside this."
        raise ConfigError(message, *keys)
