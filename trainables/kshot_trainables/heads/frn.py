import torch
from torch import Tensor

from kshot_trainables.core.episodes import Episodes, Inputs
from kshot_trainables.core.settings import NonNegative, Positive
from kshot_trainables.modules.distances import directions
from kshot_trainables.modules.learned_scale import LearnedScale
from kshot_trainables.modules.local_descriptors import LocalDescriptorSettings, descriptors
from kshot_trainables.modules.normaliser import Normaliser
from kshot_trainables.parts import Dimensions, Head, Outputs
from kshot_trainables.solvers import ridge


class FeatureReconstruction(Head):
    """FRN: the class whose local descriptors best reconstruct the query's, by ridge regression (Wertheimer 2021).

    A class's logit is minus the mean squared error of the reconstruction. A second loss keeps the descriptors of
    different classes at right angles.

    Paper: Wertheimer et al. (2021), "Few-Shot Classification with Feature Map Reconstruction Networks".
    https://arxiv.org/abs/2012.01506
    """

    class Settings(LocalDescriptorSettings):
        wants_large_maps = False
        normalise: bool = False
        """Whether each local descriptor is scaled to length 1. Wide maps, such as a ResNet's, need that."""
        penalty: Positive = 1.0
        """At the start of training, the regression's λ is this times a class's descriptors over their channels."""
        scale: Positive = 1.0
        """What the errors are multiplied by at the start of training."""
        orthogonality: NonNegative = 0.03
        """The weight of the second loss, which is the mean squared cosine between descriptors of different classes."""

    settings: Settings

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        height, width, self.channels = dimensions.map_shape
        self.positions = height * width
        self.normaliser = Normaliser(settings.centre, self.channels, unit_length=settings.normalise)
        self.penalty = LearnedScale(settings.penalty)
        self.gain = LearnedScale(1.0)  # makes up for how the penalty shrinks a reconstruction
        self.scale = LearnedScale(settings.scale)

    def _descriptors(self, outputs: Outputs) -> Inputs:
        """With zeros for a masked shot."""
        local = self.normaliser(descriptors(outputs.compared, self.channels))
        return Inputs(local.support * local.mask[..., None], local.mask, local.query)

    def forward(self, outputs: Outputs) -> Tensor:
        local = self._descriptors(outputs)
        penalty = self.penalty() * local.mask.sum(2)[..., None, None] / self.channels
        reconstructions = self.gain() * ridge.fit(local.support, local.support, penalty)  # [E, N, channels, channels]
        residuals = torch.eye(self.channels, device=penalty.device) - reconstructions
        errors = [(local.query @ of_a_class).norm(dim=2).square() for of_a_class in residuals.unbind(1)]
        return -self.scale() * torch.stack(errors, 2).unflatten(1, (-1, self.positions)).mean(2)

    def loss(self, outputs: Outputs, truth: Episodes) -> Tensor:
        local = self._descriptors(outputs)
        units = directions(local.support)
        moments = (units.mT @ units).flatten(2) / local.mask.sum(2, keepdim=True)
        squared_cosines = moments @ moments.mT  # the mean over all pairs of descriptors, for each pair of classes
        way = moments.shape[1]
        between_classes = squared_cosines.triu(1).sum((1, 2)).mean() / (way * (way - 1) / 2)
        return super().loss(outputs, truth) + self.settings.orthogonality * between_classes
