from torch import Tensor

from kshot_trainables.core.settings import Positive
from kshot_trainables.modules.distances import directions
from kshot_trainables.modules.normaliser import NormalisingPart, TransductiveHeadSettings
from kshot_trainables.modules.rectification import rectified_prototypes
from kshot_trainables.parts import Head, Outputs


class BdCspn(NormalisingPart, Head):
    """BD-CSPN: the cosine to prototypes that the queries have corrected once (Liu et al. 2020).

    Each query joins the class that it is nearest to. The paper keeps only the most confident ones, and later
    comparisons keep all, as kshot does.

    Paper: Liu et al. (2020), "Prototype Rectification for Few-Shot Learning".
    https://arxiv.org/abs/1911.10713
    """

    class Settings(TransductiveHeadSettings):
        temperature: Positive = 0.1
        """The cosines are divided by this to give the logits."""

    settings: Settings

    def forward(self, outputs: Outputs) -> Tensor:
        inputs = self.normaliser(outputs.inputs)
        return (directions(rectified_prototypes(inputs)) @ inputs.query.mT).mT / self.settings.temperature
