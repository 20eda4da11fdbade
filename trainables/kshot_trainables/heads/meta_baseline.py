from torch import Tensor

from kshot_trainables.core.settings import Positive
from kshot_trainables.modules.distances import directions
from kshot_trainables.modules.learned_scale import LearnedScale
from kshot_trainables.parts import Dimensions, Head, HeadSettings, Outputs, WeightedSettings


class MetaBaseline(Head):
    """Meta-Baseline: the cosine between query and prototype, times a learned scale (Chen et al. 2021).

    The method is this head on a pre-trained backbone, which then trains on with episodes. So give it `train.pretrain`.

    Paper: Chen et al. (2021), "Meta-Baseline: Exploring Simple Meta-Learning for Few-Shot Learning".
    https://arxiv.org/abs/2003.04390
    """

    class Settings(HeadSettings, WeightedSettings):
        scale: Positive = 10.0
        """What the cosines are multiplied by at the start of training."""

    def __init__(self, settings: Settings, dimensions: Dimensions) -> None:
        super().__init__(settings, dimensions)
        self.scale = LearnedScale(settings.scale)

    def forward(self, outputs: Outputs) -> Tensor:
        return self.scale() * (directions(outputs.inputs.query) @ directions(outputs.prototypes).mT)
