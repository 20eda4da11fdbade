import torch
from torch import Tensor
from torch.nn import functional as F

from kshot_trainables.parts import Dimensions, FittedSettings, FrozenFeatures, Head, HeadSettings, Outputs
from kshot_trainables.settings import Positive


class CentredCosine(Head):
    """The cosine between query and prototype, about the mean of the training features (after Wang et al. 2019)."""

    class Settings(HeadSettings, FittedSettings):
        temperature: Positive = 0.1

    settings: Settings
    centre: Tensor

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.register_buffer("centre", torch.zeros(dimensions.features))

    def fit(self, frozen: FrozenFeatures) -> None:
        self.centre = frozen.training.mean()

    def forward(self, outputs: Outputs) -> Tensor:
        query, prototypes = (F.normalize(x - self.centre, dim=2) for x in (outputs.inputs.query, outputs.prototypes))
        return query @ prototypes.mT / self.settings.temperature
