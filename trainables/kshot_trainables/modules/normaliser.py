"""Centring features and scaling them to length 1, which many methods do first."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from kshot_trainables.core.episodes import Inputs
from kshot_trainables.modules.distances import directions
from kshot_trainables.parts import Dimensions, FrozenFeatures, HeadSettings, Part, PartSettings, WeightedSettings

Centre = Literal["none", "training", "support", "episode"]


class CentringSettings(PartSettings):
    """A subclass declares `centre` again, with the choices that suit it and the default of its paper."""

    centre: Centre = "training"

    @property
    def fitted(self) -> bool:
        return self.centre == "training"


class JointHeadSettings(CentringSettings, HeadSettings, WeightedSettings):
    """For a head that learns with the backbone, and so cannot know the mean of the training features."""

    reads_prototypes: ClassVar[bool] = False
    needs_two_classes: ClassVar[Any] = property(lambda self: self.centre == "support")

    centre: Literal["none", "support"] = "none"
    """`support` first subtracts the mean of the support from all features."""


class TransductiveHeadSettings(CentringSettings, HeadSettings):
    transductive = True
    reads_prototypes: ClassVar[bool] = False
    needs_two_classes = True
    scales_to_all_classes = False

    centre: Centre = "training"
    """Whose mean is subtracted before features are scaled to length 1: that of the `training` classes, of the
    `support`, of the `episode`'s support and queries, or `none`."""


class Normaliser(nn.Module):
    """Subtracts a `centre` from vectors of `features` values, and then scales them to length 1 if `unit_length`."""

    training_mean: Tensor

    def __init__(self, centre: Centre, features: int, *, unit_length: bool = True) -> None:
        super().__init__()
        self.centre = centre
        self.unit_length = unit_length
        if centre == "training":
            self.register_buffer("training_mean", torch.zeros(features))

    def forward(self, inputs: Inputs) -> Inputs:
        if self.centre == "none":
            return inputs.map(directions) if self.unit_length else inputs
        if self.centre == "training":
            return inputs.map(lambda features: self._scaled(features - self.training_mean))
        mean = support_mean(inputs)
        if self.centre == "episode":
            queries = inputs.query.shape[1]
            examples = inputs.mask.sum((1, 2), keepdim=True)
            mean = mean.lerp(inputs.query.mean(1, keepdim=True), queries / (queries + examples))
        return Inputs(self._scaled(inputs.support - mean[:, None]), inputs.mask, self._scaled(inputs.query - mean))

    def _scaled(self, centred: Tensor) -> Tensor:
        """`centred` is a new tensor, which a test can scale in place."""
        return directions(centred, in_place=not centred.requires_grad) if self.unit_length else centred


class NormalisingPart(Part):
    """A base, beside its slot's, for a part with `CentringSettings` that works on features of length 1."""

    def __init__(self, settings: CentringSettings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.normaliser = Normaliser(settings.centre, dimensions.features)

    def fit(self, frozen: FrozenFeatures) -> None:
        self.normaliser.training_mean = frozen.training.mean()


def support_mean(inputs: Inputs) -> Tensor:
    """[E, 1, D]: the mean of all examples, whatever their class."""
    as_one_class = Inputs(inputs.support.flatten(1, 2)[:, None], inputs.mask.flatten(1)[:, None], inputs.query)
    return as_one_class.class_mean(as_one_class.support)
