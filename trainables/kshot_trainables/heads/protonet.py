import math

from torch import Tensor

from kshot_trainables.parts import Dimensions, Head, HeadSettings, Outputs
from kshot_trainables.settings import Positive


class ProtoNet(Head):
    """Prototypical Networks: minus the squared distance to each prototype (Snell et al. 2017)."""

    class Settings(HeadSettings):
        temperature: Positive | None = None

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.temperature = settings.temperature or math.sqrt(dimensions.features)

    def forward(self, outputs: Outputs) -> Tensor:
        query, prototypes = outputs.inputs.query, outputs.prototypes
        # Expanded, so that no [E, Q, N, D] difference is ever stored.
        norms = query.square().sum(2)[:, :, None] + prototypes.square().sum(2)[:, None]
        return (2 * query @ prototypes.mT - norms) / self.temperature
