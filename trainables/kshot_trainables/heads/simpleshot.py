from typing import ClassVar, Literal

from torch import Tensor

from kshot_trainables.core.settings import Positive
from kshot_trainables.modules.distances import squared_distances_of_directions
from kshot_trainables.modules.normaliser import CentringSettings, NormalisingPart
from kshot_trainables.modules.span import class_means
from kshot_trainables.parts import Head, HeadSettings, Outputs


class SimpleShot(NormalisingPart, Head):
    """SimpleShot: the nearest class mean, among features that are centred and have length 1 (Wang et al. 2019).

    Each example is normalised before the mean is taken, and the means are not normalised again.

    Paper: Wang et al. (2019), "SimpleShot: Revisiting Nearest-Neighbor Classification for Few-Shot Learning".
    https://arxiv.org/abs/1911.04623
    """

    class Settings(CentringSettings, HeadSettings):
        reads_prototypes: ClassVar[bool] = False
        centre: Literal["none", "training"] = "training"
        """Whether the mean of the `training` features is subtracted first (the paper's CL2N), or `none` (L2N)."""
        temperature: Positive = 0.1
        """The squared distances are divided by this to give the logits."""

    settings: Settings

    def forward(self, outputs: Outputs) -> Tensor:
        inputs = self.normaliser(outputs.inputs)
        return -squared_distances_of_directions(inputs.query, class_means(inputs)) / self.settings.temperature
