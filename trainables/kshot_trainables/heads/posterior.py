from typing import ClassVar

from torch import Tensor

from kshot_trainables.modules.plda import Plda, PldaSettings
from kshot_trainables.parts import Dimensions, FrozenFeatures, Head, HeadSettings, Outputs


class PosteriorHead(Head):
    """Posterior: the log-likelihood ratio of each class under PLDA, which allows for the number of shots.

    Probabilistic linear discriminant analysis (PLDA) learns from the training classes how features vary within a class
    and between classes. A class's score says how much likelier the query is to share a class with its support than to
    come from a new class. The fewer the shots, the less the support's mean is trusted.

    Paper: Ioffe (2006), "Probabilistic Linear Discriminant Analysis".
    https://link.springer.com/chapter/10.1007/11744085_41
    """

    class Settings(PldaSettings, HeadSettings):
        reads_prototypes: ClassVar[bool] = False
        against_augmenters = "would count generated features as independent images"

    version = 4

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.plda = Plda(settings, dimensions.features, dimensions.images)

    def fit(self, frozen: FrozenFeatures) -> None:
        self.plda.fit(frozen.training)

    def forward(self, outputs: Outputs) -> Tensor:
        return self.plda.log_ratios(outputs.inputs.each(self.plda.project))
