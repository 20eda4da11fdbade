from typing import ClassVar

import torch
from torch import Tensor

from kshot_trainables.core.settings import Positive
from kshot_trainables.modules.distances import directions
from kshot_trainables.modules.standardiser import Standardiser
from kshot_trainables.parts import Dimensions, FittedSettings, FrozenFeatures, Head, HeadSettings, Outputs
from kshot_trainables.solvers import logistic


class Linear(Head):
    """A linear classifier, fitted to convergence on each episode's support by logistic regression.

    Every episode gets a classifier of its own, which then scores the queries. The fit is differentiable, so an
    augmenter can learn through it.

    Paper: Roy et al. (2020), "Few-Shot Learning with Intra-Class Knowledge Transfer", Eq. 3.
    https://arxiv.org/abs/2008.09892
    """

    class Settings(HeadSettings, FittedSettings):
        reads_prototypes: ClassVar[bool] = False
        needs_two_classes = True
        c: Positive = 10.0
        """The weight of each class's loss against the penalty on the classifier's weights. Lower regularises more."""
        normalise: bool = False
        """Whether each vector is scaled to length 1, as in RFS. Otherwise all are scaled alike, by the training
        features' spread."""

    settings: Settings
    version = 2

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.units = Standardiser(dimensions.features)

    def fit(self, frozen: FrozenFeatures) -> None:
        self.units.fit(frozen.training)

    def forward(self, outputs: Outputs) -> Tensor:
        inputs = outputs.inputs
        _, way, shot, features = inputs.support.shape
        typical_length: Tensor | float = self.units.spread * features**0.5
        if self.settings.normalise:
            inputs = inputs.each(directions)
            typical_length = 1.0
        # The intercepts absorb the centre, and it speeds the fit. In float64, the mean of a constant is that constant.
        centre = inputs.class_mean(inputs.support).double().mean(1, keepdim=True).to(inputs.support)

        # The support becomes one list of examples, without the places that are padding in every episode.
        is_real = inputs.mask.flatten(1)
        used = is_real.any(0).nonzero()[:, 0]
        points = (inputs.support.flatten(1, 2)[:, used] - centre).where(is_real[:, used, None], 0)
        labels = used // shot
        weights = (self.settings.c * inputs.mask / inputs.mask.sum(2, keepdim=True)).flatten(1)[:, used]

        model = logistic.fit(points / typical_length, labels, weights, way)
        intercepts = model[:, -1:]
        coefficients = model[:, :-1] / typical_length
        return torch.baddbmm(intercepts, inputs.query - centre, coefficients)
